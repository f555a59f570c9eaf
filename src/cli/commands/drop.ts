import { hasCode, LensError } from '../../core/error';
import { readSubscription } from '../../engine/topology/readOnce';
import { dropping, mayBeGone } from '../../engine/workflows/drop';
import { change } from '../change';
import { type CliCommand, linkOf, requireSide } from '../command';

export const drop: CliCommand<{ publisherGone?: boolean; keepSlot?: boolean }> = {
  name: 'drop',
  summary: 'drop a subscription and its slot, or one whose publisher is gone',
  changes: true,
  configure: (command) =>
    command
      .option('--publisher-gone', 'do not ask the publisher, and name the slot that stays there')
      .option('--keep-slot', "the same, where the slot is someone else's, as for a clone"),
  async run(options, task) {
    const alone = { subscriber: requireSide(options, 'subscriber'), subscription: options.subscription };
    try {
      return await change(
        dropping((options.publisherGone ?? options.keepSlot) ? alone : linkOf(options)),
        options,
        task,
      );
    } catch (error) {
      if (!hasCode(error, 'connect') || error.side !== 'publisher') throw error;
      const { subscription } = await readSubscription(alone.subscriber, options.subscription, task);
      if (!mayBeGone(error, subscription)) throw error;
      throw new LensError('connect', `${error.message} If it is gone for good, drop the subscription without it.`, {
        lacks: 'publisher gone',
      });
    }
  },
};
