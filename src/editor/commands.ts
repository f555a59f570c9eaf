import * as vscode from 'vscode';
import { connectionCommands } from './commands/connections';
import { controlCommands } from './commands/control';
import { dataCommands } from './commands/data';
import { recoveryCommands } from './commands/recovery';
import { schemaCommands } from './commands/schema';
import { steppingCommands } from './commands/stepping';
import type { Services } from './services';
import type { Target } from './targets';

const COMMANDS = {
  ...connectionCommands,
  ...controlCommands,
  ...schemaCommands,
  ...steppingCommands,
  ...recoveryCommands,
  ...dataCommands,
};

export function registerCommands(services: Services): vscode.Disposable[] {
  return Object.entries(COMMANDS).map(([name, command]) =>
    vscode.commands.registerCommand(`replicaLens.${name}`, async (target: Target | undefined, selection: unknown) => {
      try {
        await command(services, target ?? {}, Array.isArray(selection) ? (selection as Target[]) : []);
      } catch (error) {
        services.feedback.fail(error);
      }
    }),
  );
}
