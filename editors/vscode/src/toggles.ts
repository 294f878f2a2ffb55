// Switching suggestions on and off. `kogd.enabled` says where they are on, and a pause overrules it everywhere.
// The pause is kept in the extension's own storage, so that it changes no settings file.

import * as vscode from "vscode";
import { inform } from "./messages";

const { Global, Workspace, WorkspaceFolder } = vscode.ConfigurationTarget;

const switched = new vscode.EventEmitter<void>();
let storage: vscode.Memento | undefined;

/** Fires when `isEnabled` or `isNextEditEnabled` may give another answer. */
export const onDidSwitch = switched.event;

export function watchSwitches(globalState: vscode.Memento): vscode.Disposable {
  storage = globalState;
  return vscode.Disposable.from(
    vscode.workspace.onDidChangeConfiguration((event) => event.affectsConfiguration("kogd") && switched.fire()),
    vscode.window.onDidChangeWindowState(() => switched.fire()), // another window's pause comes with no event
  );
}

export function isPaused(): boolean {
  return storage?.get("paused") === true;
}

async function setPaused(wanted: boolean): Promise<void> {
  await storage?.update("paused", wanted);
  switched.fire();
}

/** For a document, or in general. */
export function isEnabled(document?: vscode.TextDocument): boolean {
  return !isPaused() && vscode.workspace.getConfiguration("kogd", document).get("enabled", true);
}

/** Next edits are suggestions too, so they are also off wherever those are. */
export function isNextEditEnabled(document?: vscode.TextDocument): boolean {
  return isEnabled(document) && vscode.workspace.getConfiguration("kogd", document).get("nextEdit", true);
}

export function isNextEditGenerallyOn(): boolean {
  return settingsIn({}).get("nextEdit", true);
}

export async function toggleNextEdit(): Promise<void> {
  const wanted = !isNextEditGenerallyOn();
  await setGeneralValue("nextEdit", wanted);
  inform(`next edits are ${wanted ? "on" : "off"}`);
}

export function isEnabledAnywhere(): boolean {
  return !isPaused() && scopes().some(isEnabledIn);
}

/** Off changes no `kogd.enabled`, so that on brings back the user's choice of languages and folders, and no others. */
export async function toggleEverywhere(): Promise<void> {
  if (isEnabledAnywhere()) {
    await setPaused(true);
    return;
  }
  if (!scopes().some(isEnabledIn)) {
    await setGeneralValue("enabled", true);
  }
  await setPaused(false);
  const isGenerallyOn = isEnabledIn({});
  const exceptions = languagesWithValues()
    .filter((languageId) => isEnabledIn({ languageId }) !== isGenerallyOn)
    .sort();
  if (!isGenerallyOn) {
    inform(`suggestions are on only for ${exceptions.join(", ") || "some folders"}, as the setting kogd.enabled says`);
  } else if (exceptions.length > 0) {
    inform(`suggestions are on, except for ${exceptions.join(", ")}`);
  }
}

export async function toggleLanguage(document: vscode.TextDocument): Promise<void> {
  const wanted = !isEnabled(document);
  if (isPaused()) {
    await setGeneralValue("enabled", false); // so that the other languages do not come on with this one
  }
  await setLanguageValue(document, wanted);
  await setPaused(false);
}

async function setGeneralValue(name: "enabled" | "nextEdit", wanted: boolean): Promise<void> {
  for (const target of [Global, Workspace]) {
    if (settingsIn({}).get(name, true) !== wanted) {
      await settingsIn({}).update(name, wanted, target);
    }
  }
}

/** Writes where the setting is decided now, since a write that is overridden would seem to do nothing. */
async function setLanguageValue(document: vscode.TextDocument, wanted: boolean): Promise<void> {
  if (isEnabledIn(document) === wanted) {
    return;
  }
  const settings = settingsIn(document);
  const levels = settings.inspect("enabled");
  if (levels?.workspaceFolderLanguageValue !== undefined) {
    await settings.update("enabled", wanted, WorkspaceFolder, true);
  } else if (levels?.workspaceLanguageValue !== undefined) {
    await settings.update("enabled", wanted, Workspace, true);
  } else {
    // A language that agrees with the general setting keeps no entry, so that it follows that setting. But a value under
    // a shared heading, such as "[javascript][typescript]", cannot be removed, only overruled.
    for (const value of [undefined, wanted]) {
      if (isEnabledIn(document) !== wanted) {
        await settingsIn(document).update("enabled", value, Global, true);
      }
    }
  }
}

interface Scope {
  uri?: vscode.Uri;
  languageId?: string;
}

function settingsIn({ uri, languageId }: Scope): vscode.WorkspaceConfiguration {
  return vscode.workspace.getConfiguration("kogd", languageId ? { uri, languageId } : uri);
}

/** By `kogd.enabled` alone. */
function isEnabledIn(scope: Scope): boolean {
  return settingsIn(scope).get("enabled", true);
}

function languagesWithValues(uri?: vscode.Uri): string[] {
  return settingsIn({ uri }).inspect("enabled")?.languageIds ?? [];
}

/** Wherever the setting can have a value of its own. */
function scopes(): Scope[] {
  const folders = (vscode.workspace.workspaceFolders ?? []).map((folder) => folder.uri);
  return [undefined, ...folders].flatMap((uri) =>
    [undefined, ...languagesWithValues(uri)].map((languageId) => ({ uri, languageId })),
  );
}
