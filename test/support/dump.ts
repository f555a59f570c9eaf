/** A schema dump as sorted statements, with each table's columns sorted, since neither order is part of a schema. */
export function normaliseDump(dump) {
  const sortColumns = (_all, head, body, tail) =>
    `${head}${body
      .split(/,\n(?= {4}\S)/)
      .map((line) => line.trim())
      .sort()
      .join(',\n')}${tail}`;
  return dump
    .split(/^--\n-- (?:Name: .*|PostgreSQL database dump.*)\n--\n/m)
    .slice(2)
    .map((entry) =>
      entry
        .replace(/^(SET default_table(space|_access_method) =|-- Dumped|-- \*not\* creating schema).*$/gm, '')
        .replace(/^(CREATE (?:UNLOGGED |FOREIGN )?TABLE [^;]*? \(\n)([^]*?)(\n\))/m, sortColumns)
        .split(/;\n/)
        .map((statement) => statement.trim())
        .filter(Boolean)
        .sort()
        .join(';\n'),
    )
    .filter(Boolean)
    .sort();
}

/** The entries that only one of two dumps has. */
export function dumpDifferences(actual, expected) {
  // Before 18 a NOT NULL has no name.
  const named = [actual, expected].every((dump) => /^-- Dumped from database version (18|19)/m.test(dump));
  const [a, b] = [actual, expected].map((dump) =>
    normaliseDump(named ? dump : dump.replace(/ CONSTRAINT (\w+|("[^"]*")+) NOT NULL/g, ' NOT NULL')),
  );
  return [
    ...a.filter((entry) => !b.includes(entry)).map((entry) => `unexpected: ${entry}`),
    ...b.filter((entry) => !a.includes(entry)).map((entry) => `missing: ${entry}`),
  ];
}
