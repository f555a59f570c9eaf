import * as vscode from 'vscode';
import { Cancelled, hasCode, LensError, messageOf } from '../core/error';
import type { Task } from '../core/task';
import { oneLine } from '../core/text';
import { Owner } from './owner';

/** Notifications turn `[a](b)` into a link, and picks turn `$(a)` into an icon. A name must become neither. */
export function inert(text: string): string {
  return oneLine(text).replace(/(\]|\$)\(/g, '$1\u200b(');
}

/** A command that a menu hides can still be called, so each one that changes something asks this itself. */
export function requireTrust(refusal: string): void {
  if (!vscode.workspace.isTrusted)
    throw new LensError('refused', `${refusal} in an untrusted workspace; trust it first.`);
}

/** Ends a command whose question the user dismissed. */
export class Dismissed extends Error {}

export async function answered<T>(question: Thenable<T | undefined>): Promise<T> {
  const answer = await question;
  if (answer === undefined) throw new Dismissed();
  return answer;
}

/** A dialog that must be answered. Each part of `detail` is a paragraph. Gives the button that was pressed. */
export function askModal(question: string, detail: string | readonly string[], ...buttons: string[]): Promise<string> {
  const options = { modal: true, detail: [detail].flat().map(oneLine).join('\n\n') };
  return answered(vscode.window.showWarningMessage(oneLine(question), options, ...buttons));
}

export interface Choice<T> {
  label: string;
  description?: string;
  detail?: string;
  picked?: boolean;
  value: T;
}

function items<T>(choices: readonly Choice<T>[]): Choice<T>[] {
  return choices.map((choice) => ({
    ...choice,
    label: inert(choice.label),
    description: choice.description && inert(choice.description),
    detail: choice.detail && inert(choice.detail),
  }));
}

export async function choose<T>(title: string, choices: readonly Choice<T>[], placeHolder?: string): Promise<T> {
  return (
    await answered(
      vscode.window.showQuickPick(items(choices), {
        title: oneLine(title),
        placeHolder,
        matchOnDescription: true,
        ignoreFocusOut: true,
      }),
    )
  ).value;
}

export async function chooseMany<T>(title: string, choices: readonly Choice<T>[]): Promise<T[]> {
  const chosen = await answered(
    vscode.window.showQuickPick(items(choices), { title: oneLine(title), canPickMany: true, ignoreFocusOut: true }),
  );
  if (!chosen.length) throw new Dismissed();
  return chosen.map(({ value }) => value);
}

/** An input box's check, from a parser that throws. */
export function validateBy(parse: (text: string) => unknown): (text: string) => string | undefined {
  return (text) => {
    try {
      return void parse(text);
    } catch (error) {
      return inert(messageOf(error));
    }
  };
}

export function requireText(text: string): void {
  if (!text.trim()) throw new LensError('input', 'Type something, or press Escape.');
}

/** The editor shows only three notifications in 800 ms. Without a delay, a few quick steps would hide their result. */
const PROGRESS_DELAY = 500;

/** Progress, results and errors. The log gets no row values and no SQL. */
export class Feedback extends Owner {
  readonly log = this.own(vscode.window.createOutputChannel('Replica Lens', { log: true }));

  async progress<T>(title: string, work: (task: Task) => Promise<T>): Promise<T> {
    this.log.info(oneLine(title));
    const cancellation = new AbortController();
    let message: string | undefined;
    let shown: vscode.Progress<{ message?: string }> | undefined;
    const working = work({
      signal: cancellation.signal,
      progress(text) {
        message = inert(text);
        shown?.report({ message });
      },
    });
    const options = { location: vscode.ProgressLocation.Notification, title: inert(title), cancellable: true };
    const show = (): Thenable<unknown> =>
      vscode.window.withProgress(options, (reporter, token) => {
        token.onCancellationRequested(() => cancellation.abort());
        (shown = reporter).report({ message });
        return Promise.allSettled([working]);
      });
    const timer = setTimeout(() => void show(), PROGRESS_DELAY);
    return working.finally(() => clearTimeout(timer));
  }

  /** Does not wait for the message to be dismissed. Each action runs a command. */
  tell(
    message: string,
    {
      warn = false,
      actions = {},
    }: { warn?: boolean; actions?: Record<string, [command: string, argument?: unknown]> } = {},
  ): void {
    this.log.info(oneLine(message));
    const show = warn ? vscode.window.showWarningMessage : vscode.window.showInformationMessage;
    void show(inert(message), ...Object.keys(actions)).then((label) => {
      const [command, argument] = actions[label ?? ''] ?? [];
      if (command) void vscode.commands.executeCommand(`replicaLens.${command}`, argument);
    });
  }

  fail(error: unknown): void {
    if (error instanceof Dismissed || error instanceof Cancelled) return;
    // A server's message can quote a row's value, so only its code is kept.
    this.log.error(
      hasCode(error, 'server')
        ? `The ${error.side ?? 'server'} reported ${error.sqlstate}.`
        : error instanceof LensError
          ? oneLine(error.message)
          : (error as Error),
    );
    // With a button, the notification opens far enough to show the whole sentence.
    void vscode.window
      .showErrorMessage(inert(messageOf(error)), 'Show Log')
      .then((chosen) => chosen && this.log.show());
  }
}

/** Ticks a step of the walkthrough. A command that merely began must not. */
export function tick(command: string): void {
  void vscode.commands.executeCommand('setContext', `replicaLens.done.${command}`, true);
}
