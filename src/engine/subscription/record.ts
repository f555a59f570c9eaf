import { LensError } from '../../core/error';
import { quoteIdent, quoteLiteral } from '../../core/names';
import { formatJournal, type Journal } from '../catalog/journal';

export function writeJournal(subscription: string, journal: Journal): string {
  if (journal.unreadable) {
    throw new LensError(
      'refused',
      `The comment on subscription "${subscription}" holds a recovery record that this release cannot read; update Replica Lens.`,
    );
  }
  return `COMMENT ON SUBSCRIPTION ${quoteIdent(subscription)} IS ${quoteLiteral(formatJournal(journal) || null)}`;
}
