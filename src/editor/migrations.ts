import { dirname, resolve } from 'node:path';
import * as vscode from 'vscode';
import { messageOf } from '../core/error';
import { oneLine } from '../core/text';
import type { Endpoint } from '../engine/connection/endpoint';
import { filesBefore, type MigrationFile, isNeverUp, readSql, toMigrationFile } from '../engine/migrations/files';
import { messageFor, type LintFinding, remark } from '../engine/migrations/finding';
import { Linter, type LintJob } from '../engine/migrations/linter';
import { SILENCER } from '../engine/migrations/script';
import { joinedTo } from '../engine/topology/flow';
import { readLintStart } from '../engine/workflows/lintStart';
import { Monitor } from './monitor';
import { Owner } from './owner';
import { migrationSettings } from './settings';
import { Targets } from './targets';

const SOURCE = 'Replica Lens';
const SEVERITIES = {
  error: vscode.DiagnosticSeverity.Error,
  warning: vscode.DiagnosticSeverity.Warning,
  note: vscode.DiagnosticSeverity.Information,
};
const TYPING_PAUSE = 1500;
/** For so long, one reading of the publisher's schema serves. */
const BASELINE_AGE = 60_000;

/** The files are run, if only on the embedded server, so the workspace must be trusted. */
function isMigration(document: vscode.TextDocument): boolean {
  return (
    document.uri.scheme === 'file' &&
    vscode.workspace.isTrusted &&
    !isNeverUp(document.uri.fsPath) &&
    migrationSettings(document.uri).files.some((pattern) => vscode.languages.match({ pattern }, document))
  );
}

function toDiagnostic(document: vscode.TextDocument, finding: LintFinding): vscode.Diagnostic {
  const start = document.positionAt(finding.start);
  // A whole CREATE TABLE underlined could not be read.
  const range = new vscode.Range(start, document.positionAt(finding.end)).intersection(
    document.lineAt(start.line).range,
  );
  const diagnostic = new vscode.Diagnostic(
    range ?? new vscode.Range(start, start),
    oneLine(messageFor(finding)),
    SEVERITIES[finding.severity],
  );
  return Object.assign(diagnostic, { source: SOURCE, code: finding.code });
}

/** Diagnostics, quick fixes and a CodeLens on migration files. */
export class Migrations extends Owner implements vscode.CodeActionProvider, vscode.CodeLensProvider {
  private readonly diagnostics = this.own(vscode.languages.createDiagnosticCollection('replicaLens'));
  private readonly linter = this.own(new Linter());
  private readonly linted = new WeakMap<vscode.TextDocument, { version: number; findings: LintFinding[] }>();
  private readonly waiting = new Set<vscode.TextDocument>();
  private live?: { key: string; at: number; start: ReturnType<typeof readLintStart> };
  private typing?: NodeJS.Timeout;

  constructor(
    private readonly targets: Targets,
    private readonly monitor: Monitor,
  ) {
    super();
    const selector = { scheme: 'file', pattern: '**/*.[sS][qQ][lL]' };
    const lintVisible = (): void => vscode.window.visibleTextEditors.forEach(({ document }) => this.lint(document));
    for (const disposable of [
      vscode.languages.registerCodeActionsProvider(selector, this, {
        providedCodeActionKinds: [vscode.CodeActionKind.QuickFix],
      }),
      vscode.languages.registerCodeLensProvider(selector, this),
      vscode.window.onDidChangeVisibleTextEditors(lintVisible),
      vscode.workspace.onDidGrantWorkspaceTrust(lintVisible),
      vscode.workspace.onDidChangeConfiguration(
        (event) => event.affectsConfiguration('replicaLens.migrations') && lintVisible(),
      ),
      vscode.workspace.onDidSaveTextDocument((document) => {
        clearTimeout(this.typing);
        if (this.linted.get(document)?.version !== document.version) this.lint(document);
      }),
      vscode.workspace.onDidChangeTextDocument(({ document, contentChanges }) => {
        if (!contentChanges.length || !isMigration(document)) return;
        clearTimeout(this.typing);
        this.typing = setTimeout(() => this.lint(document), TYPING_PAUSE);
      }),
      vscode.workspace.onDidCloseTextDocument(({ uri }) => this.diagnostics.delete(uri)),
      { dispose: () => clearTimeout(this.typing) },
    ])
      this.own(disposable);
    lintVisible();
  }

  /** The publisher, and the connections that it feeds, directly or not. */
  async teamOf(publisher: string): Promise<{ publisher: Endpoint; subscribers: Endpoint[] }> {
    const endpoint = this.targets.endpoint(publisher);
    await this.monitor.refresh();
    const [, ...names] = joinedTo(this.monitor.fleet.graph, publisher, 'downstream');
    return { publisher: endpoint, subscribers: names.map((name) => this.targets.endpoint(name)) };
  }

  /** The publisher's schema has changed. */
  outdate(): void {
    this.live = undefined;
  }

  private async readLive(publisher: string, files: readonly MigrationFile[]): ReturnType<typeof readLintStart> {
    const team = await this.teamOf(publisher);
    const isDirect = ({ name }: Endpoint): boolean =>
      this.monitor.fleet.subscriptions(name).some((link) => link.publisher?.name === publisher);
    return readLintStart({ ...team, subscribers: team.subscribers.filter(isDirect) }, files);
  }

  private async jobFor({ uri }: vscode.TextDocument, text: string): Promise<LintJob | undefined> {
    const { publisher, schema } = migrationSettings(uri);
    const file = { ...toMigrationFile(uri.fsPath, text), isFound: true };
    if (schema && !publisher) {
      const path = resolve(vscode.workspace.getWorkspaceFolder(uri)?.uri.fsPath ?? dirname(uri.fsPath), schema);
      return { start: { dump: { path, text: await readSql(path) } }, earlier: [], file };
    }
    const earlier = await filesBefore(file);
    if (!publisher) return { start: {}, earlier, file };
    const key = `${publisher} ${file.path}`;
    if (this.live?.key !== key || Date.now() - this.live.at > BASELINE_AGE)
      this.live = { key, at: Date.now(), start: this.readLive(publisher, [...earlier, file]) };
    const { applied, ...start } = await this.live.start;
    const isLeft = ({ path }: MigrationFile): boolean => !applied.some((each) => each.path === path);
    return isLeft(file) ? { start, earlier: earlier.filter(isLeft), file } : undefined;
  }

  private lint(document: vscode.TextDocument): void {
    if (!isMigration(document)) return this.diagnostics.delete(document.uri);
    if (this.waiting.has(document)) return;
    this.waiting.add(document);
    let version = 0;
    const show = (findings: LintFinding[]): void => {
      if (document.isClosed || document.version !== version) return;
      this.linted.set(document, { version, findings });
      this.diagnostics.set(
        document.uri,
        findings.map((finding) => toDiagnostic(document, finding)),
      );
    };
    this.linter
      .lint(() => {
        this.waiting.delete(document);
        ({ version } = document);
        return this.jobFor(document, document.getText());
      })
      .then(
        (findings = []) => show(findings),
        (error: unknown) => {
          this.outdate();
          const failure = remark('not-checked', 'warning', 'This file was not checked.', messageOf(error));
          show([{ ...failure, file: document.uri.fsPath, line: 1, start: 0, end: Infinity }]);
        },
      );
  }

  provideCodeActions(document: vscode.TextDocument, range: vscode.Range): vscode.CodeAction[] {
    const { version, findings = [] } = this.linted.get(document) ?? {};
    const eol = document.eol === vscode.EndOfLine.CRLF ? '\r\n' : '\n';
    const actions = (version === document.version ? findings : []).flatMap((finding) => {
      const diagnostic = toDiagnostic(document, finding);
      if (!diagnostic.range.intersection(range)) return [];
      const silence = {
        title: `Silence ${finding.code} for this statement`,
        insertions: [{ offset: finding.start, text: `-- ${SILENCER} ${finding.code}${eol}` }],
      };
      return [finding.fix ?? [], silence].flat().map((fix) => {
        const edit = new vscode.WorkspaceEdit();
        for (const { offset, text } of fix.insertions) edit.insert(document.uri, document.positionAt(offset), text);
        return Object.assign(new vscode.CodeAction(fix.title, vscode.CodeActionKind.QuickFix), {
          edit,
          diagnostics: [diagnostic],
          isPreferred: fix !== silence,
        });
      });
    });
    return [...new Map(actions.map((action) => [action.title, action])).values()].sort(
      (a, b) => Number(b.isPreferred) - Number(a.isPreferred),
    );
  }

  provideCodeLenses(document: vscode.TextDocument): vscode.CodeLens[] {
    const command = {
      title: 'Plan for the publisher and its subscribers',
      command: 'replicaLens.migrate',
      arguments: [document.uri],
    };
    return isMigration(document) ? [new vscode.CodeLens(new vscode.Range(0, 0, 0, 0), command)] : [];
  }
}
