import { isProblem } from '../../engine/diagnose/finding';
import { check as checkServers, reportFindings } from '../../engine/workflows/check';
import { type CliCommand, findingJson, membersOf } from '../command';
import { ignoredOf, type IgnoreOptions, ignoreOptions } from '../options';
export const check: CliCommand<IgnoreOptions> = {
  name: 'check',
  summary: 'diagnose: each finding names its object, cause and fix',
  several: 'databases',
  configure: ignoreOptions,
  async run(options, task) {
    const [members, ignored] = [membersOf(options), ignoredOf(options)];
    const findings = await checkServers({ members, subscription: options.subscription, ignored: () => ignored }, task);
    return {
      problems: findings.some(isProblem),
      text: reportFindings(findings),
      json: { findings: findings.map(findingJson) },
    };
  },
};
