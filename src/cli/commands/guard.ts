import { changingEventTrigger } from '../../engine/workflows/eventTriggers';
import { change } from '../change';
import { type CliCommand, requireSide } from '../command';

export const guard: CliCommand<{ remove?: boolean }> = {
  name: 'guard',
  summary: 'make the publisher reject DDL that leaves a published table without a replica identity',
  changes: true,
  configure: (command) => command.option('--remove', 'take the guard off again'),
  run: (options, task) =>
    change(
      changingEventTrigger('guard', options.remove ? 'remove' : 'install', requireSide(options, 'publisher')),
      options,
      task,
    ),
};
