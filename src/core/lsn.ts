import { LensError } from './error';

/** A position in the write-ahead log. Servers pad its text differently, so only the numbers are compared. */
export type Lsn = bigint;

const LSN = /^([0-9a-f]{1,8})\/([0-9a-f]{1,8})$/i;

export function isLsn(text: string): boolean {
  return LSN.test(text.trim());
}

export function parseLsn(text: string): Lsn {
  // Quotes come along when the value is copied from SQL.
  const match = LSN.exec(text.trim().replace(/^(['"])(.*)\1$/, '$2'));
  if (!match) {
    throw new LensError(
      'input',
      `"${text.slice(0, 40)}" is not an LSN; write two hexadecimal numbers around a slash, such as 0/16B3748.`,
    );
  }
  return (BigInt(`0x${match[1]}`) << 32n) | BigInt(`0x${match[2]}`);
}

/** Catalogs write "none" as NULL or as 0/0. */
export function optionalLsn(text: string | null | undefined): Lsn | undefined {
  return (text && parseLsn(text)) || undefined;
}

export function formatLsn(lsn: Lsn): string {
  return `${(lsn >> 32n).toString(16)}/${(lsn & 0xffffffffn).toString(16)}`.toUpperCase();
}

export function lsnText(lsn: Lsn | undefined): string | undefined {
  return lsn === undefined ? undefined : formatLsn(lsn);
}

export function maxLsn(...lsns: (Lsn | undefined)[]): Lsn | undefined {
  return lsns.reduce((max, lsn) => (lsn !== undefined && (max === undefined || lsn > max) ? lsn : max), undefined);
}

/** The two ends are read at different moments, so `from` can seem to be ahead; that counts as no distance. */
export function bytesBetween(from: Lsn | undefined, to: Lsn | undefined): number | undefined {
  return from === undefined || to === undefined ? undefined : Math.max(0, Number(to - from));
}
