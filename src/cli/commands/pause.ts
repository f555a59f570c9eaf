import { type Control, controlling } from '../../engine/subscription/control';
import { change } from '../change';
import { type CliCommand, requireSide, sidesOf } from '../command';

function control(name: Control, summary: string): CliCommand {
  return {
    name,
    summary,
    changes: true,
    run(options, task) {
      const link = {
        ...sidesOf(options),
        subscriber: requireSide(options, 'subscriber'),
        subscription: options.subscription,
      };
      return change(controlling(name, link), options, task);
    },
  };
}

export const pause = control('pause', 'stop applying at the next commit');
export const resume = control('resume', 'apply again, and restore what stepping changed');
