// The `kogd.enabled` setting, for one language or for all.

import * as vscode from "vscode";
import { inform } from "./messages";

const { Global, Workspace, WorkspaceFolder } = vscode.ConfigurationTarget;

/** For a document, or in general. */
export function isEnabled(document?: vscode.TextDocument): boolean {
  return vscode.workspace.getConfiguration("kogd", document).get("enabled", true);
}

export function isEnabledAnywhere(): boolean {
  return scopes().some((scope) => settingsIn(scope).get("enabled", true));
}

/** Off overrules every language and folder. On leaves off the languages that were switched off by themselves. */
export async function toggleEverywhere(): Promise<void> {
  const wanted = !isEnabledAnywhere();
  await settingsIn({}).update("enabled", wanted, Global);
  if (isEnabled() !== wanted) {
    await settingsIn({}).update("enabled", wanted, Workspace);
  }
  if (!wanted) {
    for (const scope of scopes()) {
      await switchOff(scope);
    }
    return;
  }
  const stillOff = languagesWithValues().filter((languageId) => !settingsIn({ languageId }).get("enabled", true));
  if (stillOff.length > 0) {
    inform(`suggestions are on, except for ${stillOff.join(", ")}`);
  }
}

/** Writes where the setting is decided now, since a write that is overridden would seem to do nothing. */
export async function toggleLanguage(document: vscode.TextDocument): Promise<void> {
  const settings = vscode.workspace.getConfiguration("kogd", document);
  const levels = settings.inspect("enabled");
  const wanted = !isEnabled(document);
  if (levels?.workspaceFolderLanguageValue !== undefined) {
    await settings.update("enabled", wanted, WorkspaceFolder, true);
  } else if (levels?.workspaceLanguageValue !== undefined) {
    await settings.update("enabled", wanted, Workspace, true);
  } else {
    // A language that agrees with the general setting keeps no entry, so that it follows the other toggle.
    const general = vscode.workspace.getConfiguration("kogd", document.uri).get("enabled", true);
    await settings.update("enabled", wanted === general ? undefined : wanted, Global, true);
  }
}

interface Scope {
  uri?: vscode.Uri;
  languageId?: string;
}

function settingsIn({ uri, languageId }: Scope): vscode.WorkspaceConfiguration {
  return vscode.workspace.getConfiguration("kogd", languageId ? { uri, languageId } : uri);
}

function languagesWithValues(uri?: vscode.Uri): string[] {
  return settingsIn({ uri }).inspect("enabled")?.languageIds ?? [];
}

/** Wherever the setting can have a value of its own, with the more general first. */
function scopes(): Scope[] {
  const folders = (vscode.workspace.workspaceFolders ?? []).map((folder) => folder.uri);
  return [undefined, ...folders].flatMap((uri) =>
    [undefined, ...languagesWithValues(uri)].map((languageId) => ({ uri, languageId })),
  );
}

/** Removes each `true` that keeps a scope on, so that the scope follows the general setting from now on. */
async function switchOff(scope: Scope): Promise<void> {
  const isLanguage = scope.languageId !== undefined;
  const levels = [
    [Global, isLanguage ? "globalLanguageValue" : "globalValue"],
    [Workspace, isLanguage ? "workspaceLanguageValue" : "workspaceValue"],
    [WorkspaceFolder, isLanguage ? "workspaceFolderLanguageValue" : "workspaceFolderValue"],
  ] as const;
  for (const [target, level] of levels) {
    // A value under a shared heading, such as "[javascript][typescript]", cannot be removed but only overruled.
    for (const value of [undefined, false]) {
      if (settingsIn(scope).inspect("enabled")?.[level] === true) {
        await settingsIn(scope).update("enabled", value, target, isLanguage);
      }
    }
  }
}
