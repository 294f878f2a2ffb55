// A thin client of `kogd lsp`. What to suggest, and when, is the server's business.

import * as vscode from "vscode";
import { READ_ONLY } from "./changes";
import { describeError, warn } from "./messages";
import { NextEdits } from "./nextEdits";
import { PendingSuggestions } from "./pending";
import { Previews } from "./preview";
import { Problems } from "./problems";
import { Rewrites } from "./rewrites";
import { Server } from "./server";
import { StatusItem } from "./status";
import { onDidSwitch, toggleEverywhere, toggleLanguage, toggleNextEdit, watchSwitches } from "./toggles";
import { WHY_SCHEME, WhyDocument } from "./why";

let closeServer: (() => Promise<void>) | undefined;

export async function activate(context: vscode.ExtensionContext): Promise<void> {
  context.subscriptions.push(watchSwitches(context.globalState));
  const log = vscode.window.createOutputChannel("kogd", { log: true });
  const status = new StatusItem();
  const pending = new PendingSuggestions();
  const server = new Server(status, pending, log);
  const nextEdits = new NextEdits(server, pending);
  const [previews, problems] = [new Previews(), new Problems()];
  const rewrites = new Rewrites(server, previews, problems);
  const why = new WhyDocument(server);
  const manual = vscode.Uri.joinPath(context.extensionUri, "readme.md"); // vsce packs it in lower case
  closeServer = () => server.close();

  context.subscriptions.push(
    log,
    status,
    pending,
    nextEdits,
    previews,
    problems,
    command("kogd.rewrite", (instruction) => rewrites.rewrite(activeEditor(), instruction)),
    command("kogd.fill", () => rewrites.fill(activeEditor())),
    // Extensions cannot ask whether an editor is read-only, but menus can: in one, the palette lists these two instead.
    command("kogd.rewriteReadOnly", () => warn(READ_ONLY)),
    command("kogd.fillReadOnly", () => warn(READ_ONLY)),
    command("kogd.applyRewrite", () => previews.decide(true)),
    command("kogd.discardRewrite", () => previews.decide(false)),
    command("kogd.acceptNextEdit", () => nextEdits.accept()),
    command("kogd.rejectNextEdit", () => nextEdits.reject()),
    command("kogd.toggleNextEdit", toggleNextEdit),
    command("kogd.dismiss", () => pending.dismiss()),
    command("kogd.toggleLanguage", () => toggleLanguage(activeEditor().document)),
    command("kogd.toggle", toggleEverywhere),
    command("kogd.why", () => why.show()),
    command("kogd.restart", () => server.restart()),
    command("kogd.showLog", () => log.show(true)),
    command("kogd.showMenu", () => status.showMenu()),
    command("kogd.showManual", () => vscode.commands.executeCommand("markdown.showPreview", manual)),
    vscode.workspace.registerTextDocumentContentProvider(WHY_SCHEME, why),
    vscode.window.onDidChangeActiveTextEditor(() => status.show()),
    vscode.window.onDidChangeVisibleTextEditors(() => server.updateDocuments()),
    vscode.window.onDidChangeVisibleNotebookEditors(() => server.updateDocuments()),
    vscode.workspace.onDidChangeNotebookDocument(
      ({ contentChanges }) => contentChanges.length > 0 && server.updateDocuments(),
    ),
    vscode.window.tabGroups.onDidChangeTabs(({ closed }) => closed.length > 0 && server.updateDocuments()),
    vscode.workspace.onDidOpenTextDocument(() => status.show()), // as when a document's language is changed
    vscode.workspace.onDidChangeConfiguration(async (event) => {
      if (event.affectsConfiguration("kogd.path") || event.affectsConfiguration("kogd.address")) {
        await server.restart();
      }
    }),
    onDidSwitch(async () => {
      status.show();
      await server.updateDocuments();
    }),
  );
  await server.restart();
}

export async function deactivate(): Promise<void> {
  await closeServer?.();
}

/** A refusal becomes one line of plain text, in place of VS Code's dialog for a failed command. */
function command(name: string, run: (argument: unknown) => unknown): vscode.Disposable {
  return vscode.commands.registerCommand(name, async (argument) => {
    try {
      await run(argument);
    } catch (error) {
      warn(describeError(error));
    }
  });
}

function activeEditor(): vscode.TextEditor {
  const editor = vscode.window.activeTextEditor;
  if (!editor) {
    throw new Error("no text is in focus; put the cursor in a file");
  }
  return editor;
}
