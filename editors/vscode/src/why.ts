// Shows `kogd why` as a read-only document, which is never saved and never sent back to the server.

import * as vscode from "vscode";
import { WHY } from "./protocol";
import type { Server } from "./server";
import { isPaused } from "./toggles";

export const WHY_SCHEME = "kogd";
const REPORT_NAME = "kogd why"; // package.json gives this name a language, whose lines wrap by default
const SWITCHES = {
  "kogd.enabled": "suggestions",
  "editor.inlineSuggest.enabled": "suggestions",
  "kogd.nextEdit": "next edits",
};

export class WhyDocument implements vscode.TextDocumentContentProvider {
  private text = "";
  private reportCount = 0;

  constructor(private readonly server: Server) {}

  provideTextDocumentContent(): string {
    return this.text;
  }

  async show(): Promise<void> {
    const { text } = await this.server.running().client.sendRequest(WHY, {});
    this.text = [text, ...editorReasons()].join("\n\n");
    // VS Code remembers a URI's text, so each report gets its own.
    const uri = vscode.Uri.from({ scheme: WHY_SCHEME, path: REPORT_NAME, query: String(++this.reportCount) });
    const editor = await vscode.window.showTextDocument(uri, {
      viewColumn: vscode.ViewColumn.Beside,
      preserveFocus: true,
    });
    editor.revealRange(editor.document.lineAt(editor.document.lineCount - 1).range); // the latest request is last
  }
}

/** Settings that keep a request from being made, of which the server therefore knows nothing. */
function editorReasons(): string[] {
  if (isPaused()) {
    return ["Suggestions are switched off everywhere, so typing asks for none."];
  }
  const document = vscode.window.activeTextEditor?.document;
  return Object.entries(SWITCHES)
    .filter(([name]) => vscode.workspace.getConfiguration(undefined, document).get(name) === false)
    .map(([name, lost]) => `The setting ${name} is off here, so typing asks for no ${lost}.`);
}
