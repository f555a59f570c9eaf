import type { Side } from '../../core/error';
import { type Address, describeAddress, resolveAddresses } from './address';
import type { Conninfo } from './conninfo';

/** A database that the user has told us how to reach. */
export interface Endpoint {
  conninfo: Conninfo;
  /** The same database without its connection pooler, for work that needs a session of its own. */
  direct?: Conninfo;
  /** The user's name for it. */
  name?: string;
  side?: Side;
  /** Refuses every plan. */
  readOnly?: boolean;
  /** Asked only when a server wants a password and the connection string has none. */
  password?: (address: Address) => Promise<string | undefined>;
}

export type Pair = Record<Side, Endpoint>;

/** A subscription and the two databases that it joins. */
export interface Link extends Pair {
  subscription: string;
}

/** The subscription may be left out where there is only one. */
export type LinkRequest = Pair & { subscription?: string };

/** Names the server and database, as confirmations must. */
export function describeEndpoint(endpoint: Endpoint): string {
  const where = resolveAddresses(endpoint.conninfo).map(describeAddress).join(', ');
  return endpoint.name && endpoint.name !== where ? `${endpoint.name} (${where})` : where;
}
