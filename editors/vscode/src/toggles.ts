// The `kogd.enabled` setting, for one language or for all.

import * as vscode from "vscode";

const { Global, Workspace, WorkspaceFolder } = vscode.ConfigurationTarget;

/** For a document, or in general. */
export function isEnabled(document?: vscode.TextDocument): boolean {
  return vscode.workspace.getConfiguration("kogd", document).get("enabled", true);
}

// Both toggles write where the setting is decided now, since a write that is overridden would seem to do nothing.

export async function toggleEverywhere(): Promise<void> {
  const settings = vscode.workspace.getConfiguration("kogd");
  const target = settings.inspect("enabled")?.workspaceValue === undefined ? Global : Workspace;
  await settings.update("enabled", !isEnabled(), target);
}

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
