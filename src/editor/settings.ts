import * as vscode from 'vscode';

export function privilegesSetting(): boolean {
  return vscode.workspace.getConfiguration('replicaLens').get('comparePrivileges', false);
}

export function marginSetting(): bigint {
  return BigInt(
    Math.max(0, Math.trunc(vscode.workspace.getConfiguration('replicaLens').get('sequenceMargin', 0)) || 0),
  );
}
