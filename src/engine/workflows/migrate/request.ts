import type { Endpoint } from '../../connection/endpoint';
import type { MigrationFile } from '../../migrations/files';

export interface MigrateRequest {
  publisher: Endpoint;
  /** With those that they feed in turn. */
  subscribers: readonly Endpoint[];
  files: readonly MigrationFile[];
  /** Let it destroy the tables and columns that the files drop, and the rows of a table that it subscribes to. */
  drop?: boolean;
  /** Let it copy a table again over rows or values that only a subscriber has. */
  overwrite?: boolean;
  /** Even so, destroy nothing that the plan has not named. */
  onlyAsPlanned?: boolean;
  /** Another program runs the files: this command, or whatever runs between the two halves. */
  tool?: { command: string } | { half: 'before' | 'after' };
}

export const dropsFreely = ({ drop = false, onlyAsPlanned }: MigrateRequest): boolean => drop && !onlyAsPlanned;
