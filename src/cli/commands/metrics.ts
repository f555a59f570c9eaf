import { LensError } from '../../core/error';
import { Exporter, parseListenAddress } from '../../engine/monitor/exporter';
import { type CliCommand, membersOf } from '../command';
import { ignoredOf, type IgnoreOptions, ignoreOptions, policyOf, type PolicyOptions, policyOptions } from '../options';

export const metrics: CliCommand<IgnoreOptions & PolicyOptions & { listen?: string }> = {
  name: 'metrics',
  summary: 'print or serve Prometheus metrics for everything in view',
  several: 'databases',
  configure: (command) =>
    policyOptions(ignoreOptions(command)).option(
      '--listen <[host:]port>',
      'serve them until Ctrl-C; on 127.0.0.1 unless a host is given',
    ),
  async run(options, task) {
    const [ignored, address] = [
      ignoredOf(options),
      options.listen === undefined ? undefined : parseListenAddress(options.listen),
    ];
    let policy = policyOf(options);
    const exporter = new Exporter(
      membersOf(options).map((member) => ({ ...member, ignored })),
      () => {
        try {
          return (policy = policyOf(options));
        } catch (error) {
          if (!(error instanceof LensError)) throw error;
          // A file that is being edited must not cost the alerts.
          task.progress?.(`${error.message} Its last good state is used.`);
          return policy;
        }
      },
    );
    const script = address ? await exporter.serve(address, task).then(() => '') : await exporter.once(task);
    return { text: { script }, json: { metrics: script } };
  },
};
