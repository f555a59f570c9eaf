import { LensError } from '../../core/error';

// Splits a script where psql would. PostgreSQL's parser cannot, since one error, one psql command or the rows of one
// COPY make it give up on the whole text.

export interface Statement {
  /** Without the comments before it and the semicolon after it. */
  sql: string;
  /** Offsets in the script. The end lies after the semicolon. */
  start: number;
  end: number;
  line: number;
  /** The rules that a comment silences for it. */
  silenced: string[];
  /** It is a backslash command of psql. */
  isCommand?: boolean;
  /** The rows that follow COPY FROM stdin. */
  rows?: string;
}

export interface Script {
  statements: Statement[];
  /** The rules that a comment silences for the whole script. */
  silenced: string[];
}

export const SILENCER = 'replica-lens-ignore';

const WORD = String.raw`[A-Za-z_\u0080-\uffff][\w$\u0080-\uffff]*`;
const DOLLARS = String.raw`\$(?:[A-Za-z_\u0080-\uffff][\w\u0080-\uffff]*)?\$`;
const OPENING = new RegExp(String.raw`\s+|--[^\r\n]*|/\*|[eE]?'|"|${DOLLARS}|${WORD}|\\[^\r\n]*|[^]`, 'y');

/** Where a quotation or comment that `opening` began before `from` ends. One that is never closed takes the rest. */
function closingOf(text: string, opening: string, from: number): number {
  if (opening.startsWith('$')) {
    const at = text.indexOf(opening, from);
    return at < 0 ? text.length : at + opening.length;
  }
  const marks = opening === '/*' ? /\/\*|\*\//g : opening === '"' ? /""?/g : opening === "'" ? /''?/g : /\\[^]|''?/g;
  marks.lastIndex = from;
  for (let depth = 1, mark = marks.exec(text); mark; mark = marks.exec(text)) {
    if (mark[0] === '/*') depth++;
    else if ((mark[0] === '*/' || mark[0].length === 1) && !--depth) return marks.lastIndex;
  }
  return text.length;
}

function tokenAt(text: string, start: number): string {
  OPENING.lastIndex = start;
  const opening = OPENING.exec(text)?.[0] ?? '';
  const isQuoting = /^(\/\*|[eE]?'|"|\$.*\$)$/.test(opening);
  return isQuoting ? text.slice(start, closingOf(text, opening, start + opening.length)) : opening;
}

/** The names in a text, folded as SQL folds them. Those in its strings count too, since they may be run. */
export function wordsIn(text: string): string[] {
  const quoted = [...text.matchAll(/"((?:[^"\n]|"")+)"/g)].map(([, name = '']) => name.replaceAll('""', '"'));
  return [
    ...(text.replaceAll('$', ' ').match(new RegExp(WORD, 'g')) ?? []).map((word) => word.toLowerCase()),
    ...quoted,
  ];
}

function silencedBy(comment: string): { isForFile: boolean; codes: string[] } {
  const [, scope, list = ''] =
    new RegExp(`${SILENCER}(-file)?:?[ \\t]+([\\w-]+(?:[ \\t]*,[ \\t]*[\\w-]+)*)`, 'i').exec(comment) ?? [];
  return { isForFile: Boolean(scope), codes: list.toLowerCase().match(/[\w-]+/g) ?? [] };
}

const MOST_STATEMENTS = 100_000;

export function splitScript(text: string): Script {
  const script: Script = { statements: [], silenced: [] };
  let [at, line, endLine] = [0, 1, 0];
  let silenced: string[] = [];
  let open: { start: number; last: number; line: number; words: string[]; depth: number; blocks: number } | undefined;
  const advance = (passed: string): void => {
    at += passed.length;
    line += passed.match(/\n|\r(?!\n)/g)?.length ?? 0;
  };
  const push = (statement: Omit<Statement, 'silenced'>): void => {
    if (script.statements.push({ ...statement, silenced }) > MOST_STATEMENTS)
      throw new LensError(
        'input',
        `It has more than ${MOST_STATEMENTS} statements, which is the limit; split it, or leave its rows out.`,
      );
    [silenced, endLine] = [[], line];
  };
  const close = (): void => {
    if (!open) return;
    const { start, last, words } = open;
    const statement: Omit<Statement, 'silenced'> = { sql: text.slice(start, last), start, end: at, line: open.line };
    open = undefined;
    if (words[0] === 'copy' && words.join(' ').includes('from stdin')) {
      const data = /[^\n]*\n?([^]*?)(?:^\\\.\r?$|(?![^]))/my;
      data.lastIndex = at;
      const [all = '', rows = ''] = data.exec(text) ?? [];
      advance(all);
      statement.rows = rows;
    }
    push(statement);
  };

  while (at < text.length) {
    const [token, start, first] = [tokenAt(text, at), at, line];
    advance(token);
    if (/^(--|\/\*)/.test(token)) {
      const { isForFile, codes } = silencedBy(token);
      const trailed = !open && first === endLine ? script.statements.at(-1) : undefined;
      (isForFile ? script.silenced : (trailed?.silenced ?? silenced)).push(...codes);
    } else if (token.startsWith('\\')) {
      close();
      push({ sql: token.trim(), start, end: at, line, isCommand: true });
    } else if (token === ';' && !open?.depth && !open?.blocks) close();
    else if (!/^[ \t\r\n\f\v]/.test(token)) {
      open ??= { start, last: at, line: first, words: [], depth: 0, blocks: 0 };
      open.last = at;
      if (token === '(' || (token === ')' && open.depth)) open.depth += token === '(' ? 1 : -1;
      const word = !open.depth && /^[a-z]+$/i.test(token) ? token.toLowerCase() : undefined;
      if (word && (open.words.length < 4 || open.words[0] === 'copy')) open.words.push(word);
      // The body of a routine in standard SQL holds semicolons and no quotes.
      if (word && /^create (or replace )?(function|procedure)/.test(open.words.join(' '))) {
        if (word === 'begin' || (word === 'case' && open.blocks)) open.blocks++;
        else if (word === 'end' && open.blocks) open.blocks--;
      }
    }
  }
  if (open) at = open.last;
  close();
  return script;
}
