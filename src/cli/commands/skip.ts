import { skipping } from '../../engine/stuck/skip';
import { change } from '../change';
import { type CliCommand, linkOf } from '../command';

export const skip: CliCommand = {
  name: 'skip',
  summary: 'discard the transaction that blocks apply, all of it',
  changes: true,
  run: (options, task) =>
    change(skipping(linkOf(options)), options, task, {
      done: ({ plan }) => ({ text: [plan.done ?? '', ...plan.notes] }),
    }),
};
