// Shows `kogd why` as a read-only document, which is never saved and never sent back to the server.

import * as vscode from "vscode";
import { WHY } from "./protocol";
import type { Server } from "./server";

export const WHY_URI = vscode.Uri.from({ scheme: "kogd", path: "kogd why.txt" });

export class WhyDocument implements vscode.TextDocumentContentProvider {
  private readonly changed = new vscode.EventEmitter<vscode.Uri>();
  private text = "";
  readonly onDidChange = this.changed.event;

  constructor(private readonly server: Server) {}

  provideTextDocumentContent(): string {
    return this.text;
  }

  async show(): Promise<void> {
    const { text } = await this.server.running().client.sendRequest(WHY, {});
    this.text = [...editorReasons(), text].join("\n\n");
    this.changed.fire(WHY_URI);
    await vscode.window.showTextDocument(WHY_URI, { viewColumn: vscode.ViewColumn.Beside, preserveFocus: true });
  }
}

/** Settings that keep a request from being made, of which the server therefore knows nothing. */
function editorReasons(): string[] {
  const document = vscode.window.activeTextEditor?.document;
  return ["kogd.enabled", "editor.inlineSuggest.enabled"]
    .filter((name) => vscode.workspace.getConfiguration(undefined, document).get(name) === false)
    .map((name) => `The setting ${name} is off here, so typing asks for no suggestions.`);
}
