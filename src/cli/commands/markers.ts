import { Option } from 'commander';
import { formatLsn, parseLsn } from '../../core/lsn';
import { count } from '../../core/units';
import { renderPlan } from '../../engine/plan/render';
import { changingEventTrigger } from '../../engine/workflows/eventTriggers';
import { listMarkers, replaying } from '../../engine/workflows/replay';
import { change, flagFor } from '../change';
import { type CliCommand, linkOf, requireSide } from '../command';

export const markers: CliCommand<{ install?: boolean; remove?: boolean; replay?: true | string[]; drop?: boolean }> = {
  name: 'markers',
  summary: 'list the DDL commands in the backlog, or replay them at their LSNs',
  changes: true,
  configure: (command) =>
    command
      .addOption(new Option('--install', 'put the event trigger on the publisher').conflicts(['remove', 'replay']))
      .addOption(new Option('--remove', 'take it off again').conflicts('replay'))
      .option('--replay [lsn...]', 'replay these markers, or all, and stay paused')
      .option('--drop', 'with --replay, also those that destroy data or objects'),
  async run(options, task) {
    if (options.install ?? options.remove)
      return change(
        changingEventTrigger('markers', options.remove ? 'remove' : 'install', requireSide(options, 'publisher')),
        options,
        task,
      );
    const link = linkOf(options);
    const chosen = Array.isArray(options.replay) ? options.replay.map(parseLsn) : undefined;
    if (options.replay)
      return change(replaying(link, { chosen, drop: options.drop }), options, task, {
        shown: (plan) => ({
          text: { script: renderPlan({ ...plan, notes: [...plan.notes, ...flagFor(plan.lacks)] }) },
        }),
        done: ({ plan }) => ({
          text: [plan.done ?? '', ...plan.leftOut, ...flagFor(plan.lacks)],
          json: { ran: plan.steps.length > 0 },
        }),
      });
    const found = await listMarkers(link, task);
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
