import { parseTime } from '../../core/units';
import { POLICY_FILE, writeAcknowledgement } from '../../engine/diagnose/policy';
import type { CliCommand } from '../command';
import { configOption } from '../options';

export const acknowledge: CliCommand<{ reason: string; until: string; config?: string }> = {
  name: 'acknowledge',
  summary: 'keep a finding from raising an alarm for a while; it stays visible',
  configure: (command) =>
    configOption(command)
      .argument('<code>', 'as check prints it, such as slot-inactive')
      .argument('<object...>', 'as check prints it, such as: slot audit_feed')
      .requiredOption('--reason <text>', 'why it can wait')
      .requiredOption('--until <time>', 'a date, or a span such as 7d'),
  run({ reason, config = POLICY_FILE, ...options }, _task, [code = '', ...words]) {
    const [object, end] = [words.join(' '), parseTime(options.until, 'ahead')];
    writeAcknowledgement(config, { code, object, reason, until: end });
    const until = new Date(end).toISOString();
    return Promise.resolve({
      text: [`Acknowledged ${code} of ${object} until ${until}, in ${config}.`],
      json: { file: config, code, object, reason, until },
    });
  },
};
