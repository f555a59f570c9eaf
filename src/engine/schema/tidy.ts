import { RESTRICTED_WORDS } from '../../core/keywords';

// Each version quotes its own set of keywords. So definitions are read with quote_all_identifiers, and the quotes that
// no version needs are taken off here: the text is then the same from every server, and runs on every server.

const TOKEN = /((?:'[^']*')+)(::"reg[a-z]+")?|(\$(?:function|procedure)x*\$)[\s\S]*?\3|(?:"[^"]*")+/g;
const STRING_LIST = /\b(ANY|ALL) \(\((ARRAY\[(?:(?:'[^']*')+::character varying(?:, )?)+\])\)::text\[\]\)/y;

function unquote(token: string): string {
  const name = token.slice(1, -1);
  return /^[a-z_][a-z0-9_]*$/.test(name) && !RESTRICTED_WORDS.has(name) ? name : token;
}

/**
 * `varchar IN (...)` is printed with a cast on the array, which on reading moves into the elements and so gives another
 * definition. Without the cast, it reads back as it was.
 */
function keepStringLists(sql: string): string {
  if (!sql.includes('varying])::text[]')) return sql;
  const scanner = new RegExp(
    `${STRING_LIST.source}|'[^']*'|"[^"]*"|(\\$(?:function|procedure)x*\\$)[\\s\\S]*?\\3`,
    'g',
  );
  return sql.replace(scanner, (token, quantifier?: string, list?: string) =>
    list ? `${quantifier} (${list})` : token,
  );
}

export function tidy(sql: string): string {
  return keepStringLists(
    sql.replace(
      TOKEN,
      (token, literal: string | undefined, regType: string | undefined, body: string | undefined, at: number) => {
        // Followed by a type, it may be a parameter's name.
        if (token === '"json"' && /^ ["a-z]/.test(sql.slice(at + 6, at + 8))) return token;
        // A regclass constant holds a quoted name too.
        if (regType) return token.replace(/(?:"[^"]*")+/g, unquote);
        return (literal ?? body) ? token : unquote(token);
      },
    ),
  );
}

/** Blanks out string constants and function bodies, for searches that must see only syntax and names. */
export function withoutLiterals(sql: string): string {
  return sql.replace(TOKEN, (token, literal?: string, _regType?: string, body?: string) =>
    (literal ?? body) ? "''" : token,
  );
}
