import { DebugSession, InitializedEvent, OutputEvent, StoppedEvent, TerminatedEvent } from '@vscode/debugadapter';
import type { DebugProtocol as Dap } from '@vscode/debugprotocol';
import { hasCode, LensError, messageOf } from '../core/error';
import { formatLsn, parseLsn } from '../core/lsn';
import { oneLine } from '../core/text';
import type { LinkAddress } from '../engine/connection/endpoint';
import { tablesReceived } from '../engine/topology/link';
import { FILTERS, parseBreakpoint } from './breakpoints';
import { CatchUpSession, type Halt } from './catchUpSession';
import { Variables } from './variables';

export interface DebugHost {
  link: LinkAddress;
  /** Shows the source, and gives its path or URI. */
  publish(text: string): string | Promise<string>;
  /** The position or the breakpoints have changed. */
  changed(): void;
}

const THREAD = 1;
const WATCH_INTERVAL = 1000;
const MOST_SHOWN_BREAKPOINTS = 500;

/** Speaks the Debug Adapter Protocol for one subscription. Detaching leaves it paused; whether to resume is the host's question. */
export class CatchUpAdapter extends DebugSession {
  private session?: CatchUpSession;
  private variables?: Variables;
  private path = '';
  private published = -1;
  /** The sessions can do one thing at a time. */
  private queue: Promise<unknown> = Promise.resolve();
  private closed?: Promise<void>;
  private watcher?: NodeJS.Timeout;
  attached = false;

  constructor(private readonly host: DebugHost) {
    super();
  }

  /** The end LSNs of the pending transactions that a run would stop before. */
  breakpointLsns(): string[] {
    const { session } = this;
    const lsns: string[] = [];
    for (const { index } of session?.breakpoints.hits(session.stepper.backlog, session.index) ?? []) {
      if (lsns.push(formatLsn(session?.stepper.backlog.transactions[index]?.endLsn ?? 0n)) >= MOST_SHOWN_BREAKPOINTS)
        break;
    }
    return lsns;
  }

  /** Resolves once the subscription is free for others. */
  detach(): Promise<void> {
    clearTimeout(this.watcher);
    this.session?.interrupt();
    return (this.closed ??= this.enqueue(async () => this.session?.stepper.close()));
  }

  override dispose(): void {
    void this.detach();
  }

  private enqueue<T>(work: () => T | Promise<T>): Promise<T> {
    const result = this.queue.then(work);
    this.queue = result.catch(() => undefined);
    return result;
  }

  private answer<R extends Dap.Response>(
    response: R,
    work: (session: CatchUpSession) => R['body'] | Promise<R['body']>,
    now = false,
  ): void {
    const run = async (): Promise<void> => {
      try {
        if (!this.session) throw new LensError('refused', 'The debugger is not attached.');
        response.body = await work(this.session);
        this.sendResponse(response);
      } catch (error) {
        this.refuse(response, error);
      }
    };
    void (now ? run() : this.enqueue(run));
  }

  private refuse(response: Dap.Response, error: unknown): void {
    // As a variable, so that braces in a name are not taken for a placeholder.
    this.sendErrorResponse(response, {
      id: 1,
      format: '{_message}',
      variables: { _message: messageOf(error) },
      showUser: true,
    });
  }

  private say(message: string, category = 'stdout'): void {
    this.sendEvent(new OutputEvent(`${oneLine(message)}\n`, category));
  }

  private async publish(session: CatchUpSession): Promise<void> {
    const { length } = session.stepper.backlog.transactions;
    if (length !== this.published) this.path = await this.host.publish(session.source());
    this.published = length;
  }

  private move(
    response: Dap.Response | undefined,
    action: (session: CatchUpSession, progress: (message: string) => void) => Halt | Promise<Halt>,
  ): void {
    if (response) this.sendResponse(response);
    void this.enqueue(async () => {
      const { session } = this;
      if (!session || this.closed || (await this.outsideChange(session)) === 'ended') return;
      let halt: Halt;
      try {
        halt = await action(session, (message) => this.say(message));
      } catch (error) {
        halt = { reason: 'exception', message: messageOf(error), text: messageOf(error) };
        if (hasCode(error, 'connect')) this.sendEvent(new TerminatedEvent());
      }
      this.say(halt.message, halt.reason === 'exception' ? 'stderr' : 'stdout');
      if (halt.text && halt.reason !== 'exception') this.say(`Stopped before: ${halt.text}`);
      await this.publish(session);
      this.variables = new Variables(session.stepper);
      const event: Dap.StoppedEvent = new StoppedEvent(halt.reason, THREAD, halt.text);
      this.sendEvent(event);
      this.host.changed();
      await session.lookAhead().catch(() => undefined);
      await this.publish(session);
    });
  }

  /** Ends the debugging if the subscription is no longer paused. */
  private async outsideChange({ stepper }: CatchUpSession): Promise<'ended' | 'moved' | undefined> {
    const change = await stepper.outsideChange().catch(() => undefined);
    if (change !== 'enabled' && change !== 'dropped') return change;
    this.attached = false;
    this.say(
      `Someone else has ${change} subscription ${this.host.link.subscription}, so the debugger has let go of it.`,
      'important',
    );
    void this.detach();
    this.sendEvent(new TerminatedEvent());
    return 'ended';
  }

  private watch(): void {
    const look = async (): Promise<void> => {
      if (!this.session || this.closed) return;
      if ((await this.outsideChange(this.session)) === 'moved')
        this.move(undefined, (session) => session.stay('Someone else has moved the subscription on'));
      this.watch();
    };
    this.watcher = setTimeout(() => void this.enqueue(look), WATCH_INTERVAL).unref();
  }

  protected override restartRequest(response: Dap.RestartResponse): void {
    this.session?.interrupt();
    this.move(response, (session) => session.stay('What has been applied cannot be undone'));
  }

  protected override initializeRequest(response: Dap.InitializeResponse): void {
    response.body = {
      supportsConfigurationDoneRequest: true,
      supportsFunctionBreakpoints: true,
      supportsRestartRequest: true,
      exceptionBreakpointFilters: FILTERS,
    };
    this.sendResponse(response);
  }

  protected override attachRequest(response: Dap.AttachResponse): void {
    void this.enqueue(async () => {
      try {
        this.session = await CatchUpSession.attach(this.host.link);
        this.attached = true;
        this.watch();
        await this.publish(this.session);
        this.sendResponse(response);
        this.sendEvent(new InitializedEvent());
      } catch (error) {
        this.refuse(response, error);
      }
    });
  }

  protected override configurationDoneRequest(response: Dap.ConfigurationDoneResponse): void {
    this.move(response, ({ stepper }) => ({
      reason: 'entry',
      message: `Paused at ${formatLsn(stepper.position)}. The publisher keeps WAL until you resume.`,
    }));
  }

  protected override disconnectRequest(response: Dap.DisconnectResponse): void {
    void this.detach().finally(() => this.sendResponse(response));
  }

  protected override setBreakPointsRequest(
    response: Dap.SetBreakpointsResponse,
    { source, breakpoints = [] }: Dap.SetBreakpointsArguments,
  ): void {
    this.answer(
      response,
      (session) => {
        const ours = source.path === this.path;
        const transactions = breakpoints.map(({ line }) => (ours ? session.atLine(line) : undefined));
        if (ours) session.breakpoints.lines = new Set(transactions.flatMap((transaction) => transaction?.endLsn ?? []));
        this.host.changed();
        return { breakpoints: breakpoints.map(({ line }, i) => ({ line, verified: transactions[i] !== undefined })) };
      },
      true,
    );
  }

  protected override setFunctionBreakPointsRequest(
    response: Dap.SetFunctionBreakpointsResponse,
    { breakpoints }: Dap.SetFunctionBreakpointsArguments,
  ): void {
    this.answer(
      response,
      (session) => {
        const { subscription, publisher } = session.stepper.view;
        session.breakpoints.functions = [];
        const results = breakpoints.map(({ name }) => {
          try {
            session.breakpoints.functions.push(parseBreakpoint(name, tablesReceived(subscription, publisher)));
            return { verified: true };
          } catch (error) {
            return { verified: false, message: messageOf(error) };
          }
        });
        this.host.changed();
        return { breakpoints: results };
      },
      true,
    );
  }

  protected override setExceptionBreakPointsRequest(
    response: Dap.SetExceptionBreakpointsResponse,
    { filters }: Dap.SetExceptionBreakpointsArguments,
  ): void {
    this.answer(response, ({ breakpoints }) => void (breakpoints.filters = new Set(filters)), true);
  }

  protected override threadsRequest(response: Dap.ThreadsResponse): void {
    response.body = { threads: [{ id: THREAD, name: `apply worker of ${this.host.link.subscription}` }] };
    this.sendResponse(response);
  }

  protected override stackTraceRequest(response: Dap.StackTraceResponse): void {
    this.answer(
      response,
      ({ next, line }) => {
        const name = next ? `before transaction ${next.xid}` : 'nothing pending';
        return {
          totalFrames: 1,
          stackFrames: [
            { id: 1, name, line, column: 1, source: { name: this.host.link.subscription, path: this.path } },
          ],
        };
      },
      true,
    );
  }

  protected override scopesRequest(response: Dap.ScopesResponse): void {
    this.answer(response, ({ next }) => ({ scopes: this.variables?.scopes(next) ?? [] }), true);
  }

  protected override variablesRequest(response: Dap.VariablesResponse, page: Dap.VariablesArguments): void {
    const { variables } = this;
    // Once the subscriber has moved on, nobody looks at the answer, and reading it would hold up the next step.
    this.answer(response, async () => ({
      variables: variables && variables === this.variables ? await variables.expand(page) : [],
    }));
  }

  protected override nextRequest(response: Dap.NextResponse): void {
    this.variables = undefined;
    this.move(response, (session, progress) => session.step(progress));
  }

  protected override continueRequest(response: Dap.ContinueResponse): void {
    this.variables = undefined;
    this.move(response, (session, progress) => session.continue(progress));
  }

  protected override pauseRequest(response: Dap.PauseResponse): void {
    this.session?.interrupt();
    this.sendResponse(response);
  }

  /** These keys are reflexes, and must not write to a database by accident. */
  protected override stepInRequest(response: Dap.StepInResponse): void {
    this.move(response, () => ({
      reason: 'pause',
      message: 'A transaction applies as a whole, by Step Over; its rows are under Variables.',
    }));
  }

  protected override stepOutRequest(response: Dap.StepOutResponse): void {
    this.stepInRequest(response);
  }

  protected override customRequest(command: string, response: Dap.Response, args: { lsn?: string }): void {
    if (command !== 'runTo') return super.customRequest(command, response, args);
    this.move(response, (session, progress) => session.runTo(parseLsn(args.lsn ?? ''), progress));
  }
}
