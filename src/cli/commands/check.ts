import { isProblem } from '../../engine/diagnose/finding';
import { check as checkServers, reportFindings } from '../../engine/workflows/check';
import { type CliCommand, findingJson, sidesOf } from '../command';
import { ignoredOf, type IgnoreOptions, ignoreOptions } from '../options';

export const check: CliCommand<IgnoreOptions> = {
  name: 'check',
  summary: 'diagnose: each finding names its object, cause and fix',
  configure: ignoreOptions,
  async run(options, task) {
    const findings = await checkServers(
      sidesOf(options),
      { subscription: options.subscription, ignored: ignoredOf(options) },
      task,
    );
    return {
      problems: findings.some(isProblem),
      text: reportFindings(findings),
      json: { findings: findings.map(findingJson) },
    };
  },
};
