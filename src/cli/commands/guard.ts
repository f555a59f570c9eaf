import { type CliCommand } from '../command';
import { changeEventTrigger } from '../eventTrigger';

export const guard: CliCommand<{ remove?: boolean }> = {
  name: 'guard',
  summary: 'make the publisher reject DDL that leaves a published table without a replica identity',
  changes: true,
  configure: (command) => command.option('--remove', 'take the guard off again'),
  run: (options, task) => changeEventTrigger('guard', options, task),
};
