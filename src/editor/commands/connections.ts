import * as vscode from 'vscode';
import { LensError } from '../../core/error';
import { formatLsn } from '../../core/lsn';
import { oneLine } from '../../core/units';
import { askConnection, askName, askPassword, askWhatToEdit } from '../connections/form';
import { answered } from '../feedback';
import type { Command } from '../services';

function requireTrust(): void {
  if (!vscode.workspace.isTrusted)
    throw new LensError('refused', 'Connections cannot be changed in an untrusted workspace; trust it first.');
}

export const connectionCommands: Record<string, Command> = {
  async addConnection({ profiles, feedback }) {
    requireTrust();
    const title = 'Add Connection';
    const { connection, password, suggestedName } = await askConnection(title, profiles, feedback);
    const name = await askName(title, suggestedName, (text) => profiles.all().some((profile) => profile.name === text));
    await profiles.save({ name, connection }, undefined, password);
    await vscode.commands.executeCommand('replicaLens.tree.focus');
  },

  async editConnection({ profiles, feedback, targets }, target) {
    requireTrust();
    const title = 'Edit Connection';
    const profile = profiles.get(await targets.connection(title, target.connection));
    const { name } = profile;
    switch (await askWhatToEdit(profile)) {
      case 'address': {
        const { connection, password } = await askConnection(title, profiles, feedback, profile);
        return profiles.save({ ...profile, connection }, name, password);
      }
      case 'password':
        return profiles.save(profile, name, await askPassword(title, `The new password for ${name}`));
      case 'name':
        return profiles.save(
          {
            ...profile,
            name: await askName(
              title,
              name,
              (text) => text !== name && profiles.all().some((other) => other.name === text),
            ),
          },
          name,
        );
      case 'readOnly':
        return profiles.save({ ...profile, readOnly: !profile.readOnly }, name);
    }
  },

  async removeConnection({ profiles, targets }, target) {
    requireTrust();
    const name = await targets.connection('Remove Connection', target.connection);
    const detail = 'Its saved password is forgotten. Nothing changes on the server.';
    await answered(
      vscode.window.showWarningMessage(oneLine(`Remove connection ${name}?`), { modal: true, detail }, 'Remove'),
    );
    await profiles.save(undefined, name);
  },

  async choosePublisher({ targets }, target) {
    await targets.choosePublisher(await targets.subscription('Choose Publisher', target));
  },

  refresh: ({ monitor }) => monitor.refresh(),

  showLog: ({ feedback }) => Promise.resolve(feedback.log.show()),

  async copyName({ targets }, target) {
    const name = target.table ?? target.subscription ?? target.publication ?? target.slot;
    await vscode.env.clipboard.writeText(
      name ?? (await targets.subscription('Copy Name', target)).view.subscription.name,
    );
  },

  async copyLsn({ targets }, target) {
    const lsn = target.lsn ?? (await targets.subscription('Copy LSN', target)).health.appliedLsn;
    if (lsn === undefined)
      throw new LensError('refused', "This subscription's position is not known; add its publisher.");
    await vscode.env.clipboard.writeText(typeof lsn === 'string' ? lsn : formatLsn(lsn));
  },
};
