import { InvalidArgumentError } from 'commander';
import { raisesAlarm, SEVERITIES, type Severity } from '../../engine/diagnose/finding';
import { check as checkServers, reportFindings } from '../../engine/workflows/check';
import { type CliCommand, findingJson, membersOf } from '../command';
import { ignoredOf, type IgnoreOptions, ignoreOptions, policyOf, type PolicyOptions, policyOptions } from '../options';

function parseSeverity(text: string): Severity {
  const severity = SEVERITIES.find((each) => each === text.trim().toLowerCase());
  if (!severity) throw new InvalidArgumentError('Give error, warning or note.');
  return severity;
}

export const check: CliCommand<IgnoreOptions & PolicyOptions & { failOn?: Severity }> = {
  name: 'check',
  summary: 'diagnose: each finding names its object, cause and fix',
  several: 'databases',
  configure: (command) =>
    policyOptions(ignoreOptions(command)).option(
      '--fail-on <severity>',
      'exit 1 from this on: error, warning (the default) or note',
      parseSeverity,
    ),
  async run(options, task) {
    const [members, ignored, policy] = [membersOf(options), ignoredOf(options), policyOf(options)];
    const findings = await checkServers(
      { members, subscription: options.subscription, ignored: () => ignored, policy },
      task,
    );
    return {
      problems: findings.some((finding) => raisesAlarm(finding, options.failOn)),
      text: reportFindings(findings),
      json: { findings: findings.map(findingJson) },
    };
  },
};
