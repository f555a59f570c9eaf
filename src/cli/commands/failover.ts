import { resolve } from 'node:path';
import { required } from '../../core/error';
import { findNewPrimary } from '../../engine/workflows/failover/newPrimary';
import { checkFailover, describeReadiness, survives } from '../../engine/workflows/failover/readiness';
import { describeRepoint, repointing, repointProblems, SAVED_ROWS } from '../../engine/workflows/failover/repoint';
import { change } from '../change';
import { type CliCommand, conninfoOf, membersOf, requireSide, sidesOf } from '../command';
import { predicatesOf, whereOption } from '../options';

export const failover: CliCommand<{ standby: string }> = {
  name: 'failover',
  summary: "say whether each subscription and slot would survive a standby's promotion",
  several: 'databases',
  configure: (command) => command.requiredOption('--standby <conn>', 'a standby of the publisher or of the subscriber'),
  async run(options, task) {
    const standby = { conninfo: required(conninfoOf('standby', options.standby), 'the standby') };
    const readiness = await checkFailover(
      { members: membersOf(options), standby, subscription: options.subscription },
      task,
    );
    const { survivors } = readiness;
    return {
      problems: !survivors.every(survives),
      text: describeReadiness(readiness),
      json: { ...readiness, survivors: survivors.map((each) => ({ ...each, survives: survives(each) })) },
    };
  },
};

export const repoint: CliCommand<{ source: string; where?: string[]; saveIn: string; trustSource?: boolean }> = {
  name: 'repoint',
  summary: 'move a subscription to a promoted standby, and repair its rows unless none can be missing',
  changes: true,
  configure: (command) =>
    whereOption(command)
      .requiredOption(
        '--source <conn>',
        'the new primary as the subscriber reaches it; add --publisher if you reach it otherwise',
      )
      .option('--trust-source', "go on even if the new primary has none of the subscriber's rows")
      .option('--save-in <folder>', 'where rows are saved before a repair deletes or overwrites them', SAVED_ROWS),
  async run(options, task) {
    const [subscriber, source] = [
      requireSide(options, 'subscriber'),
      required(conninfoOf('source', options.source), 'the source'),
    ];
    const { publisher, old } = await findNewPrimary(subscriber, source, sidesOf(options).publisher, task);
    const request = {
      subscription: options.subscription,
      source,
      old,
      trustsSource: options.trustSource,
      predicates: predicatesOf(options.where, []),
      keepIn: resolve(options.saveIn),
    };
    return change(repointing({ publisher, subscriber }, request), options, task, {
      shown: ({ crossing }) => ({ json: { proof: crossing } }),
      done(executed) {
        const [problems, { mended, saved, verification: tables }] = [repointProblems(executed), executed.result];
        return {
          problems: problems.length > 0,
          text: describeRepoint(executed),
          json: { proof: executed.plan.crossing, mended, saved, tables, problems },
        };
      },
    });
  },
};
