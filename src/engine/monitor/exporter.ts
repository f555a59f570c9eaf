import { once } from 'node:events';
import { createServer, type Server } from 'node:http';
import type { AddressInfo } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { LensError, messageOf, throwIfCancelled } from '../../core/error';
import type { Task } from '../../core/task';
import type { Policy } from '../diagnose/policy';
import { isSettled } from '../topology/graph';
import { type Connection, Fleet } from './fleet';
import { METRICS_TYPE, renderMetrics } from './metrics';

const [SETTLING_INTERVAL, INTERVAL] = [300, 5000];
/** A scrape reads the servers, but no more often than this, and does not wait longer than that for a silent one. */
const [FRESH, PATIENCE] = [1000, 4000];
const LONGEST_SETTLING = 90_000;

export interface ListenAddress {
  host: string;
  port: number;
}

export function parseListenAddress(text: string): ListenAddress {
  const [, bracketed, named, port] = /^(?:(?:\[([^\]]+)\]|([^\s:/]*)):)?(\d{1,5})$/.exec(text.trim()) ?? [];
  if (port === undefined || Number(port) > 65_535)
    throw new LensError(
      'input',
      `"${text.slice(0, 60)}" is not an address to listen on; write a port, or a host and port such as 0.0.0.0:9187.`,
    );
  return { host: bracketed || named || '127.0.0.1', port: Number(port) };
}

/** The metrics of some databases. `policy` is asked each time, so that a new acknowledgement needs no restart. */
export class Exporter {
  private readonly fleet = new Fleet(() => undefined);
  private reading?: { startedAt: number; done: Promise<void> };

  constructor(
    connections: readonly Connection[],
    private readonly policy: () => Policy,
  ) {
    this.fleet.setMembers(connections, () => true);
    this.fleet.setPolicy(policy());
  }

  private read(unlessNewer = 0): Promise<void> {
    if (!this.reading || Date.now() - this.reading.startedAt >= unlessNewer) {
      const done = Promise.race([this.fleet.poll(), sleep(PATIENCE, undefined, { ref: false })]).then(() =>
        this.fleet.inspect(),
      );
      this.reading = { startedAt: Date.now(), done };
    }
    return this.reading.done;
  }

  private async render(): Promise<string> {
    const policy = this.policy();
    this.fleet.setPolicy(policy);
    return renderMetrics(this.fleet, policy);
  }

  /** Watches until every state and rate is clear. */
  async once({ signal }: Task): Promise<string> {
    const { fleet } = this;
    const deadline = Date.now() + LONGEST_SETTLING;
    const isClear = (): boolean =>
      fleet.isIdle &&
      fleet.graph.databases.every(({ snapshot, error }) => snapshot ?? error) &&
      fleet.graph.links.every((link) => link.subscriber.error ?? isSettled(link)) &&
      fleet.flows.every(
        ({ database, isOpen, walRate, history }) =>
          database.error ?? (!isOpen && (walRate !== undefined || !history.samples.length)),
      );
    try {
      do {
        throwIfCancelled(signal);
        await this.read();
        await sleep(SETTLING_INTERVAL);
      } while (!isClear() && Date.now() < deadline);
      return await this.render();
    } finally {
      fleet.rest();
    }
  }

  private async listen({ host, port }: ListenAddress): Promise<Server> {
    const server = createServer(({ url = '', method = '' }, response) => {
      const answer = (status: number, text: string): void =>
        void response.writeHead(status, { 'content-type': METRICS_TYPE }).end(text);
      if (!/^\/(metrics\/?)?(\?|$)/.test(url)) return answer(404, 'The metrics are at /metrics.\n');
      if (!['GET', 'HEAD'].includes(method)) return answer(405, 'Use GET.\n');
      this.read(FRESH)
        .then(() => this.render())
        .then(
          (text) => answer(200, text),
          (error) => answer(500, `${messageOf(error)}\n`),
        );
    });
    await once(server.listen(port, host), 'listening').catch((error) => {
      throw new LensError('input', `Cannot listen on ${host}:${port} (${messageOf(error)}); choose another address.`);
    });
    return server;
  }

  /** Until it is cancelled. States show only over several readings, so it goes on reading between scrapes. */
  async serve(address: ListenAddress, { signal, progress }: Task): Promise<void> {
    const server = await this.listen(address);
    const { port } = server.address() as AddressInfo;
    progress?.(`Serving http://${address.host.includes(':') ? `[${address.host}]` : address.host}:${port}/metrics`);
    while (!signal?.aborted) {
      await this.read(SETTLING_INTERVAL);
      const pause = this.fleet.graph.links.some(({ health }) => health.state === 'checking') ? FRESH : INTERVAL;
      await sleep(pause, undefined, { signal }).catch(() => undefined);
    }
    server.close().closeAllConnections();
    this.fleet.rest();
  }
}
