import { isAbsolute, relative, sep } from 'node:path';
import { pathToFileURL } from 'node:url';
import { count } from '../../core/units';
import { LINT_RULES, type LintFinding, messageFor } from './finding';

export function lintAsText(findings: readonly LintFinding[], files: number): string[] {
  const totals = (['error', 'warning', 'note'] as const).map((severity) =>
    count(findings.filter((each) => each.severity === severity).length, severity),
  );
  return [
    ...findings.flatMap(({ file, line, severity, code, consequence, safeOrder }) => [
      `${file}:${line}: ${severity} ${code}: ${consequence}`,
      `    ${safeOrder}`,
    ]),
    `${count(files, 'file')}: ${totals.join(', ')}.`,
  ];
}

/** Both services want a path from the top of the repository, where CI starts. */
function fromHere(file: string): string {
  const path = relative('.', file);
  return isAbsolute(path) || path.startsWith('..') ? file : path.replaceAll(sep, '/');
}

/** Workflow commands, which GitHub Actions shows as annotations. */
export function lintAsGitHub(findings: readonly LintFinding[]): string {
  const escape = (text: string, marks: RegExp): string => text.replace(marks, encodeURIComponent);
  return findings
    .map((finding) => {
      const { file, line, code, severity } = finding;
      const where = `file=${escape(fromHere(file), /[%\r\n:,]/g)},line=${line},title=${code}`;
      return `::${severity === 'note' ? 'notice' : severity} ${where}::${escape(`${code}: ${messageFor(finding)}`, /[%\r\n]/g)}\n`;
    })
    .join('');
}

export function lintAsSarif(findings: readonly LintFinding[], version: string): string {
  const uri = (path: string): string =>
    isAbsolute(path) ? pathToFileURL(path).href : path.split('/').map(encodeURIComponent).join('/');
  const rules = Object.entries(LINT_RULES).map(([id, text]) => ({ id, shortDescription: { text } }));
  const results = findings.map((finding) => ({
    ruleId: finding.code,
    level: finding.severity,
    // Brackets would make a link of a name.
    message: { text: messageFor(finding).replace(/[[\]\\]/g, '\\$&') },
    locations: [
      {
        physicalLocation: {
          artifactLocation: { uri: uri(fromHere(finding.file)) },
          region: { startLine: finding.line },
        },
      },
    ],
  }));
  const log = {
    $schema: 'https://json.schemastore.org/sarif-2.1.0.json',
    version: '2.1.0',
    runs: [{ tool: { driver: { name: 'replica-lens', version, rules } }, results }],
  };
  return `${JSON.stringify(log, undefined, 2)}\n`;
}

export function lintFindingJson(finding: LintFinding): Record<string, unknown> {
  const { file, line, code, severity, consequence, safeOrder } = finding;
  return { file, line, code, severity, message: messageFor(finding), consequence, safeOrder };
}
