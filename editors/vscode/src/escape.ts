// When Escape is bound to `kogd.dismiss`. A binding of ours overrules all of VS Code's own, so it is kept narrow.
//
// The window learns that a suggestion is on its way only a round trip after the key, and Escape can come sooner. So the
// key is also bound in advance wherever it is spare. package.json lists the states in which VS Code has a job for it.

import * as vscode from "vscode";
import { isServed } from "./documents";
import { isEnabled, onDidSwitch } from "./toggles";

const RELEASE_MS = 1_000;

export class EscapeKey implements vscode.Disposable {
  private isWantedByOthers = isBoundByAnotherExtension();
  private released: NodeJS.Timeout | undefined;

  private readonly watches = vscode.Disposable.from(
    vscode.window.onDidChangeActiveTextEditor(() => this.reclaim()),
    vscode.window.onDidChangeTextEditorSelection(() => this.released && this.reclaim()),
    onDidSwitch(() => this.update()),
    vscode.workspace.onDidOpenTextDocument(() => this.update()), // as when a document's language is changed
    vscode.extensions.onDidChange(() => {
      this.isWantedByOthers = isBoundByAnotherExtension();
      this.update();
    }),
  );

  constructor() {
    this.update();
  }

  setPending(isPending: boolean): void {
    void vscode.commands.executeCommand("setContext", "kogd.suggestionPending", isPending);
  }

  /** After a press that had nothing to dismiss, so that the next one does whatever job we do not know of. */
  release(): void {
    clearTimeout(this.released);
    this.released = setTimeout(() => this.reclaim(), RELEASE_MS);
    this.update();
  }

  dispose(): void {
    clearTimeout(this.released);
    this.watches.dispose();
  }

  private reclaim(): void {
    clearTimeout(this.released);
    this.released = undefined;
    this.update();
  }

  private update(): void {
    const isSpare =
      !this.released && !this.isWantedByOthers && getsSuggestions(vscode.window.activeTextEditor?.document);
    void vscode.commands.executeCommand("setContext", "kogd.escapeIsSpare", isSpare);
  }
}

export function getsSuggestions(document: vscode.TextDocument | undefined): boolean {
  return document !== undefined && isServed(document) && isEnabled(document);
}

function isBoundByAnotherExtension(): boolean {
  return vscode.extensions.all
    .filter((extension) => extension.id !== "kogd.kogd")
    .flatMap((extension) => extension.packageJSON.contributes?.keybindings ?? [])
    .flatMap((binding) => [binding?.key, binding?.mac, binding?.linux, binding?.win])
    .some((key) => /^esc(ape)?\b/i.test(String(key)));
}
