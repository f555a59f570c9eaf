import { readdir, readFile, stat } from 'node:fs/promises';
import { basename, dirname, join, resolve } from 'node:path';
import { compareText } from '../../core/collections';
import { LensError, messageOf } from '../../core/error';
import { formatBytes } from '../../core/units';

export type Tool = 'Flyway' | 'golang-migrate' | 'dbmate' | 'goose' | 'Prisma' | 'Diesel';

export interface MigrationFile {
  path: string;
  /** What is not for going up is blanked out, so that positions hold. */
  text: string;
  tool?: Tool;
  /** As its tool's own table lists it. */
  version?: string;
  /** What the file itself says, by its tool's comments, of running in one transaction. */
  isTransaction?: boolean;
  /** It was found in a folder, and not named. */
  isFound?: boolean;
}

export const STANDARD_INPUT = '<stdin>';

const LARGEST = 64 * 1024 ** 2;
const MOST_FILES = 10_000;

const SECTIONS = [
  {
    tool: 'dbmate',
    mark: /^[ \t]*--[ \t]*migrate:(up|down)\b.*/gim,
    outside: /^[ \t]*--[ \t]*migrate:up\b.*\btransaction:false/im,
  },
  {
    tool: 'goose',
    mark: /^[ \t]*--[ \t]*\+goose[ \t]+(up|down)\b.*/gim,
    outside: /^[ \t]*--[ \t]*\+goose[ \t]+no transaction/im,
  },
] as const;

function toolByName(path: string): Pick<MigrationFile, 'tool' | 'version'> {
  const [name, folder] = [basename(path), basename(dirname(resolve(path)))];
  const flyway = /^(?:V(\d+(?:[._]\d+)*)|R)__/i.exec(name);
  if (flyway) return { tool: 'Flyway', version: flyway[1]?.replaceAll('_', '.') };
  if (/^migration\.sql$/i.test(name)) return { tool: 'Prisma', version: folder };
  if (/^up\.sql$/i.test(name)) return { tool: 'Diesel', version: folder.split('_')[0]?.replaceAll('-', '') };
  return { tool: /\.up\.sql$/i.test(name) ? 'golang-migrate' : undefined, version: /^\d+/.exec(name)?.[0] };
}

/** Down files, and Flyway's undo files and callbacks. */
export const isNeverUp = (path: string): boolean =>
  /(^|[._])down\.sql$|^U\d+([._]\d+)*__|^(before|after)(Each)?(Migrate|Undo|Clean|Info|Validate|Baseline|Repair)/i.test(
    basename(path),
  );

export function toMigrationFile(path: string, source: string): MigrationFile {
  const named = toolByName(path);
  for (const { tool, mark, outside } of SECTIONS) {
    const marks = [...source.matchAll(mark)];
    if (!marks.length) continue;
    const parts = marks.map(({ index, 1: direction }, i) => {
      const part = source.slice(index, marks[i + 1]?.index);
      // A last statement may lack its semicolon.
      return direction?.toLowerCase() === 'up' ? part : `;${part.slice(1).replace(/[^\r\n]/g, ' ')}`;
    });
    const text = source.slice(0, marks[0]?.index) + parts.join('');
    return { path, text, tool, version: named.version, isTransaction: !outside.test(source) };
  }
  return { path, text: source, ...named };
}

export function decodeSql(name: string, bytes: Uint8Array): string {
  try {
    const text = new TextDecoder('utf-8', { fatal: true }).decode(bytes);
    if (!text.includes('\0')) return text;
  } catch {
    // Said below.
  }
  throw new LensError(
    'input',
    `${name} is not text in UTF-8; save it in that encoding. A dump must be in pg_dump's plain format.`,
  );
}

export function refuseLarge(name: string, size: number): void {
  if (size > LARGEST)
    throw new LensError(
      'input',
      `${name} is larger than ${formatBytes(LARGEST)}, which is the limit; split it, or leave its rows out.`,
    );
}

const unreadable = (path: string) => (error: unknown) => {
  throw new LensError('input', `${path} cannot be read (${messageOf(error)}); check its path.`);
};

export async function readSql(path: string): Promise<string> {
  refuseLarge(path, (await stat(path).catch(unreadable(path))).size);
  return decodeSql(path, await readFile(path).catch(unreadable(path)));
}

const byNumbers = new Intl.Collator('en', { numeric: true }).compare;

/** dbmate, Prisma and Diesel go by the name as text, and the others by its number. Flyway's repeatable files come last. */
export function inToolOrder(a: MigrationFile, b: MigrationFile): number {
  if (a.version === undefined || b.version === undefined)
    return Number(a.version === undefined) - Number(b.version === undefined) || byNumbers(a.path, b.path);
  if (a.tool === 'dbmate' && b.tool === 'dbmate') return compareText(basename(a.path), basename(b.path));
  const isText = a.tool === b.tool && (a.tool === 'Prisma' || a.tool === 'Diesel');
  return (isText ? compareText : byNumbers)(a.version, b.version) || byNumbers(a.path, b.path);
}

async function sqlFilesIn(folder: string, found: string[] = []): Promise<string[]> {
  for (const entry of await readdir(folder, { withFileTypes: true }).catch(unreadable(folder))) {
    const path = join(folder, entry.name);
    if (/^(\.|node_modules$)/.test(entry.name)) continue;
    if (entry.isDirectory()) await sqlFilesIn(path, found);
    else if (/\.sql$/i.test(entry.name) && found.push(path) > MOST_FILES)
      throw new LensError(
        'input',
        `There are more than ${MOST_FILES} SQL files in that folder, which is the limit; name the folder of the migrations itself.`,
      );
  }
  return found;
}

export async function readFolder(folder: string): Promise<MigrationFile[]> {
  const files: MigrationFile[] = [];
  for (const path of (await sqlFilesIn(folder)).filter((each) => !isNeverUp(each)))
    files.push({ ...toMigrationFile(path, await readSql(path)), isFound: true });
  // Beside a tool's files, it would run no others, such as a dump or a seed.
  const own = files.filter(({ tool }) => tool);
  const isRun = ({ tool, version }: MigrationFile): boolean =>
    tool !== undefined || !own.length || version !== undefined;
  return files.filter(isRun).sort(inToolOrder);
}

/** Files with versions are put in their tool's order, since a shell lists V10 before V2. Others stay as they were given. */
export async function readMigrationFiles(paths: readonly string[]): Promise<MigrationFile[]> {
  const files: MigrationFile[] = [];
  for (const path of paths) {
    if ((await stat(path).catch(unreadable(path))).isDirectory()) files.push(...(await readFolder(path)));
    else if (!isNeverUp(path)) files.push(toMigrationFile(path, await readSql(path)));
  }
  if (!files.length)
    throw new LensError(
      'input',
      `There is no migration in ${paths.join(', ')}; give .sql files that go up, or their folder.`,
    );
  const distinct = [...new Map(files.map((file) => [resolve(file.path), file])).values()];
  const isVersioned = distinct.every(({ tool, version }) => tool ?? version);
  return isVersioned && !distinct.some(({ isFound }) => isFound) ? distinct.sort(inToolOrder) : distinct;
}

/** The files that its tool would run before this one. Prisma and Diesel keep each in a folder of its own. */
export async function filesBefore(file: MigrationFile): Promise<MigrationFile[]> {
  const folder = dirname(file.tool === 'Prisma' || file.tool === 'Diesel' ? dirname(file.path) : file.path);
  return (await readFolder(folder)).filter((other) => other.path !== file.path && inToolOrder(other, file) < 0);
}
