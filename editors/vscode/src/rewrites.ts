// Rewriting by instruction, and filling in a stub's body.

import * as vscode from "vscode";
import { ErrorCodes, ResponseError } from "vscode-languageclient";
import { isServed } from "./documents";
import { inform, warn } from "./messages";
import { FILL, REWRITE, type Rewritten } from "./protocol";
import type { Server } from "./server";
import type { Session } from "./session";

const DROPPED = "the text changed meanwhile, so the answer was dropped; ask again";

export class Rewrites {
  private lastInstruction = "";

  constructor(private readonly server: Server) {}

  /** A keybinding may give the instruction as its `args`. A menu gives the document's URI there. */
  async rewrite(editor: vscode.TextEditor, argument: unknown): Promise<void> {
    this.sessionFor(editor.document); // refuse before the user has typed an instruction
    const instruction = typeof argument === "string" ? argument : await this.askInstruction(editor);
    if (!instruction?.trim()) {
      return;
    }
    const session = this.sessionFor(editor.document);
    const convert = session.client.code2ProtocolConverter;
    const textDocument = convert.asTextDocumentIdentifier(editor.document);
    const params = { textDocument, range: convert.asRange(editor.selection), instruction };
    await edit(session, editor.document, "rewriting", (token) => session.client.sendRequest(REWRITE, params, token));
  }

  async fill({ document, selection }: vscode.TextEditor): Promise<void> {
    const session = this.sessionFor(document);
    const params = session.client.code2ProtocolConverter.asTextDocumentPositionParams(document, selection.active);
    await edit(session, document, "writing the body", (token) => session.client.sendRequest(FILL, params, token));
  }

  private sessionFor(document: vscode.TextDocument): Session {
    if (!isServed(document)) {
      throw new Error("this is not a file, an unsaved buffer or a notebook cell; open the file itself");
    }
    return this.server.running();
  }

  private async askInstruction(editor: vscode.TextEditor): Promise<string | undefined> {
    const instruction = await vscode.window.showInputBox({
      title: `Rewrite the ${editor.selection.isEmpty ? "definition at the cursor" : "selection"}`,
      placeHolder: "What should change?",
      value: this.lastInstruction,
      ignoreFocusOut: true,
    });
    this.lastInstruction = instruction ?? this.lastInstruction;
    return instruction;
  }
}

type Ask = (token: vscode.CancellationToken) => Promise<Rewritten>;

async function edit(session: Session, document: vscode.TextDocument, activity: string, ask: Ask): Promise<void> {
  const version = document.version;
  const isStale = () => document.isClosed || document.version !== version;
  const answer = await session.documents.lending(document, () => waitFor(ask, activity, isStale));
  if (isStale() || (answer && answer.version !== version)) {
    warn(DROPPED);
  } else if (answer) {
    await apply(session, document, answer);
  }
}

/** Gives nothing if the user cancels. An edit cancels too, so that the model does not write what would be dropped. */
async function waitFor(ask: Ask, activity: string, isStale: () => boolean): Promise<Rewritten | undefined> {
  const source = new vscode.CancellationTokenSource();
  const cancelled = new Promise<undefined>((resolve) => source.token.onCancellationRequested(() => resolve(undefined)));
  const cancelIfStale = () => isStale() && source.cancel();
  const watches = vscode.Disposable.from(
    source,
    vscode.workspace.onDidChangeTextDocument(cancelIfStale),
    vscode.workspace.onDidCloseTextDocument(cancelIfStale),
  );
  const progress = { location: vscode.ProgressLocation.Notification, title: `kogd: ${activity}…`, cancellable: true };
  try {
    return await vscode.window.withProgress(progress, (_, button) => {
      button.onCancellationRequested(() => source.cancel());
      return Promise.race([cancelled, ask(source.token)]);
    });
  } catch (error) {
    const isCut = error instanceof ResponseError && error.code === ErrorCodes.PendingResponseRejected;
    throw isCut ? new Error("the language server ended before it answered; ask again") : error;
  } finally {
    watches.dispose();
  }
}

async function apply(session: Session, document: vscode.TextDocument, { edits, notes }: Rewritten): Promise<void> {
  // One workspace edit is one undo step. VS Code refuses it if a key reached the editor that we have not heard of yet.
  const change = new vscode.WorkspaceEdit();
  for (const { range, newText } of edits) {
    change.replace(document.uri, session.client.protocol2CodeConverter.asRange(range), newText);
  }
  if (edits.length > 0 && !(await vscode.workspace.applyEdit(change))) {
    warn(DROPPED);
  } else if (notes.length > 0) {
    inform(notes.join(" · "));
  } else if (edits.length === 0) {
    inform("the model changed nothing; try other words");
  }
}
