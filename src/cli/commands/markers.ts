import { Option } from 'commander';
import { formatLsn, parseLsn } from '../../core/lsn';
import { count } from '../../core/units';
import { listMarkers, planReplay, runReplay } from '../../engine/workflows/replay';
import { type CliCommand, dryRun, linkOf, ran } from '../command';
import { changeEventTrigger } from '../eventTrigger';

export const markers: CliCommand<{ install?: boolean; remove?: boolean; replay?: true | string[] }> = {
  name: 'markers',
  summary: 'list the DDL commands in the backlog, or replay them at their LSNs',
  changes: true,
  configure: (command) =>
    command
      .addOption(new Option('--install', 'put the event trigger on the publisher').conflicts(['remove', 'replay']))
      .addOption(new Option('--remove', 'take it off again').conflicts('replay'))
      .option('--replay [lsn...]', 'replay these markers, or all, and stay paused'),
  async run(options, task) {
    if (options.install ?? options.remove) return changeEventTrigger('markers', options, task);
    const link = linkOf(options);
    const chosen = Array.isArray(options.replay) ? options.replay.map(parseLsn) : undefined;
    const found = await listMarkers(link, task);
    if (options.replay) {
      const plan = planReplay(found, chosen);
      if (!options.yes || !plan.steps.length) return dryRun(plan, task);
      await runReplay(link, plan, task);
      return ran(plan, [
        'Replayed. The subscription is paused after the last marker; catch-up or resume goes on.',
        ...plan.leftOut,
      ]);
    }
    const listed = found.markers.map(({ lsn, tag, user, searchPath, statement }) => ({
      ...{ lsn, tag, user, searchPath },
      ...(statement.replayable ? { sql: statement.sql } : { notReplayable: statement.why }),
    }));
    return {
      text: [
        `${count(listed.length, 'pending marker')}; the event trigger is ${found.installed ? '' : 'not '}installed.`,
        ...listed.map(
          (marker) =>
            `${formatLsn(marker.lsn)}  ${'sql' in marker ? marker.sql : `${marker.tag}, not replayable: ${marker.notReplayable}`}`,
        ),
      ],
      json: { installed: found.installed, markers: listed },
    };
  },
};
