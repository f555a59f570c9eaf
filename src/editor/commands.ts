import * as vscode from 'vscode';
import { PoolerError } from '../engine/connection/failures';
import { catchUpCommands } from './commands/catchUp';
import { askDirectAddress, connectionCommands } from './commands/connections';
import { controlCommands } from './commands/control';
import { cutoverCommands } from './commands/cutover';
import { dataCommands } from './commands/data';
import { diagnosisCommands } from './commands/diagnosis';
import { dropCommands } from './commands/drop';
import { eventTriggerCommands } from './commands/eventTriggers';
import { failoverCommands } from './commands/failover';
import { migrateCommands } from './commands/migrate';
import { pendingCommands } from './commands/pending';
import { planCommands } from './commands/plans';
import { rolloutCommands } from './commands/rollout';
import { schemaCommands } from './commands/schema';
import { sequenceCommands } from './commands/sequences';
import { setupCommands } from './commands/setup';
import { steppingCommands } from './commands/stepping';
import { stuckCommands } from './commands/stuck';
import { tick } from './feedback';
import type { Services } from './services';
import type { Target } from './targets';

const COMMANDS = {
  ...connectionCommands,
  ...controlCommands,
  ...schemaCommands,
  ...pendingCommands,
  ...steppingCommands,
  ...planCommands,
  ...stuckCommands,
  ...catchUpCommands,
  ...eventTriggerCommands,
  ...dataCommands,
  ...diagnosisCommands,
  ...sequenceCommands,
  ...setupCommands,
  ...rolloutCommands,
  ...migrateCommands,
  ...cutoverCommands,
  ...failoverCommands,
  ...dropCommands,
};

export function registerCommands(services: Services): vscode.Disposable[] {
  return Object.entries(COMMANDS).map(([name, command]) =>
    vscode.commands.registerCommand(`replicaLens.${name}`, async (target: Target | undefined, selection: unknown) => {
      const run = (): Promise<unknown> =>
        command(services, target ?? {}, Array.isArray(selection) ? (selection as Target[]) : []);
      try {
        await run().catch(async (error: unknown) => {
          if (!(error instanceof PoolerError)) throw error;
          await askDirectAddress(services, error);
          await (name === 'apply'
            ? services.feedback.tell('Saved. Make the plan again to use the direct address.')
            : run());
        });
        // A set-up has only shown its plan by now.
        if (name !== 'setUp') tick(name);
      } catch (error) {
        services.feedback.fail(error);
      }
    }),
  );
}
