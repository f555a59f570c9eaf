import * as v from 'valibot';
import * as vscode from 'vscode';
import { LensError } from '../../core/error';
import { type Address, resolveAddresses } from '../../engine/connection/address';
import { parseConninfo } from '../../engine/connection/conninfo';
import type { Endpoint, Proofs } from '../../engine/connection/endpoint';
import { runPasswordCommand } from '../../engine/connection/passwordCommand';
import type { Connection } from '../../engine/monitor/fleet';
import { type Verdict, VERDICTS } from '../../engine/schema/difference';
import { Owner } from '../owner';
// Loose, so that what a later release adds survives a save by this one.
const Profile = v.looseObject({
  name: v.string(),
  /** Without the password. */
  connection: v.string(),
  /** The same database without its pooler. */
  directConnection: v.optional(v.string()),
  /** Prints the password. The setting is the machine's, so no workspace can supply one. */
  passwordCommand: v.optional(v.string()),
  readOnly: v.optional(v.boolean()),
  /** The chosen publisher's connection name, by subscription. */
  publishers: v.optional(v.record(v.string(), v.string())),
  ignoredDifferences: v.optional(
    v.array(v.object({ id: v.string(), verdict: v.optional(v.picklist(Object.keys(VERDICTS) as Verdict[])) })),
  ),
});

export type Profile = v.InferOutput<typeof Profile>;

/** Bound to the address, so that editing a connection cannot send its password somewhere else. */
const secretKey = ({ host, dial, port, user }: Address): string =>
  `password ${JSON.stringify([host, dial, port, user])}`;

function addressesOf({ connection, directConnection }: Pick<Profile, 'connection' | 'directConnection'>): Address[] {
  try {
    return [connection, directConnection].flatMap((text) =>
      text === undefined ? [] : resolveAddresses(parseConninfo(text)),
    );
  } catch {
    return [];
  }
}

const login = (profile: Profile | undefined): string => JSON.stringify([profile?.connection, profile?.passwordCommand]);

/** The user's connections: addresses in the settings, passwords in SecretStorage. */
export class Profiles extends Owner {
  private readonly changes = this.own(new vscode.EventEmitter<ReadonlySet<string>>());
  /** With the names of those that must connect anew. */
  readonly onDidChange = this.changes.event;
  private known = this.all();

  private readonly proofs: Proofs;

  constructor(
    private readonly secrets: vscode.SecretStorage,
    state: vscode.Memento,
  ) {
    super();
    this.proofs = {
      get: (subscription) => state.get<string>(`proof ${subscription}`),
      set: (subscription, publisher) => void state.update(`proof ${subscription}`, publisher),
    };
    this.showWhetherEmpty();
    this.own(
      vscode.workspace.onDidChangeConfiguration(
        (event) => event.affectsConfiguration('replicaLens.connections') && this.announce(),
      ),
    );
    this.own(
      secrets.onDidChange(({ key }) =>
        this.announce((profile) => addressesOf(profile).some((address) => secretKey(address) === key)),
      ),
    );
  }

  private announce(also: (profile: Profile) => boolean = () => false): void {
    const before = this.known;
    this.known = this.all();
    const changed = this.known.filter(
      (profile) => also(profile) || login(before.find(({ name }) => name === profile.name)) !== login(profile),
    );
    this.showWhetherEmpty();
    this.changes.fire(new Set(changed.map(({ name }) => name)));
  }

  /** Says "none" and not "some", so that the palette is whole before the extension has been activated. */
  private showWhetherEmpty(): void {
    void vscode.commands.executeCommand('setContext', 'replicaLens.noConnections', !this.known.length);
  }

  private stored(): unknown[] {
    const value = vscode.workspace.getConfiguration('replicaLens').get('connections');
    return Array.isArray(value) ? value : [];
  }

  all(): Profile[] {
    const profiles = this.stored().filter((entry) => v.is(Profile, entry));
    return profiles.filter(({ name }, i) => profiles.findIndex((other) => other.name === name) === i);
  }

  get(name: string): Profile {
    const profile = this.all().find((each) => each.name === name);
    if (!profile) throw new LensError('input', `There is no connection named "${name}"; add it first.`);
    return profile;
  }

  endpoint({ name, connection, directConnection, passwordCommand, readOnly }: Profile): Endpoint {
    return {
      name,
      proofs: this.proofs,
      // By its address too, since it may have been renamed by now. Once it is gone, the mark that it had stands.
      isReadOnly: () => {
        const now = this.all().filter((profile) => profile.name === name || profile.connection === connection);
        const own = now.find((profile) => profile.name === name && profile.connection === connection);
        return Boolean(own ? own.readOnly : (readOnly ?? false) || now.some((profile) => profile.readOnly));
      },
      // Parsed on use, so that a mistake in the settings shows on its own node.
      get conninfo() {
        return parseConninfo(connection);
      },
      get direct() {
        return directConnection === undefined ? undefined : parseConninfo(directConnection);
      },
      password: async (address) =>
        passwordCommand ? runPasswordCommand(passwordCommand, address) : this.secrets.get(secretKey(address)),
    };
  }

  members(): Connection[] {
    return this.all().map((profile) => ({
      name: profile.name,
      endpoint: this.endpoint(profile),
      publisherOf: ({ name }) => new Map(Object.entries(profile.publishers ?? {})).get(name),
      ignored: profile.ignoredDifferences,
    }));
  }

  /** The other connections whose saved password would become this one. */
  async changedWith(connection: string, password: string | undefined, except?: string): Promise<string[]> {
    const keys: string[] = [];
    for (const key of password ? addressesOf({ connection }).map(secretKey) : [])
      if (((await this.secrets.get(key)) ?? password) !== password) keys.push(key);
    const shares = (profile: Profile): boolean =>
      addressesOf(profile).some((address) => keys.includes(secretKey(address)));
    return this.all().flatMap((profile) =>
      profile.name !== except && !profile.passwordCommand && shares(profile) ? profile.name : [],
    );
  }

  async storePassword(connection: string, password: string | undefined): Promise<void> {
    for (const address of password ? addressesOf({ connection }) : [])
      await this.secrets.store(secretKey(address), password ?? '');
  }

  /** Adds a connection, or replaces the one named `replacing`; without a profile, removes it. */
  async save(profile: Profile | undefined, replacing?: string, password?: string): Promise<void> {
    const old = this.all().find(({ name }) => name === replacing);
    const follow = (entry: Profile): Profile => {
      if (!entry.publishers || !profile) return entry;
      const publishers = Object.entries(entry.publishers).map(
        ([subscription, name]) => [subscription, name === replacing ? profile.name : name] as const,
      );
      return { ...entry, publishers: Object.fromEntries(publishers) };
    };
    // Entries that we cannot read are kept as they are.
    const entries = this.stored().flatMap((entry) =>
      !v.is(Profile, entry) ? [entry] : entry.name !== replacing ? [follow(entry)] : profile ? [follow(profile)] : [],
    );
    if (profile && !old) entries.push(profile);
    if (profile) await this.storePassword(profile.connection, password);
    await vscode.workspace
      .getConfiguration('replicaLens')
      .update('connections', entries, vscode.ConfigurationTarget.Global);
    const used = new Set(
      entries
        .filter((entry) => v.is(Profile, entry))
        .flatMap(addressesOf)
        .map(secretKey),
    );
    for (const key of old ? addressesOf(old).map(secretKey) : []) if (!used.has(key)) await this.secrets.delete(key);
  }

  update(name: string, change: (profile: Profile) => Partial<Profile>): Promise<void> {
    const profile = this.get(name);
    return this.save({ ...profile, ...change(profile) }, name);
  }
}
