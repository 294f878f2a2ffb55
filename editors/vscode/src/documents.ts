// Which documents the server sees. It starts work at every edit, so one that is switched off must not reach it at all.

import * as vscode from "vscode";
import {
  type BaseLanguageClient,
  DidCloseTextDocumentNotification,
  DidOpenTextDocumentNotification,
  type Middleware,
} from "vscode-languageclient";
import { isEnabled } from "./toggles";

export const SELECTOR = ["file", "untitled", "vscode-notebook-cell"].map((scheme) => ({ scheme }));

export function isServed(document: vscode.TextDocument): boolean {
  return vscode.languages.match(SELECTOR, document) > 0;
}

export class SharedDocuments {
  private readonly shared = new Set<vscode.TextDocument>();
  private readonly lent: vscode.TextDocument[] = [];

  readonly middleware: Middleware = {
    didOpen: async (document) => this.update(document),
    didChange: async (event, next) => (this.has(event.document) ? next(event) : undefined),
    didSave: async (document, next) => (this.has(document) ? next(document) : undefined),
    didClose: async (document, next) => (this.shared.delete(document) ? next(document) : undefined),
  };

  constructor(private readonly client: () => BaseLanguageClient) {}

  has(document: vscode.TextDocument): boolean {
    return this.shared.has(document);
  }

  async updateAll(): Promise<void> {
    await Promise.all(vscode.workspace.textDocuments.filter(isServed).map((document) => this.update(document)));
  }

  /** Shares the document while `work` runs, for a rewrite that is asked for where suggestions are off. */
  async lending<Result>(document: vscode.TextDocument, work: () => Promise<Result>): Promise<Result> {
    this.lent.push(document);
    try {
      await this.update(document);
      return await work();
    } finally {
      this.lent.splice(this.lent.indexOf(document), 1);
      await this.update(document);
    }
  }

  private async update(document: vscode.TextDocument): Promise<void> {
    const client = this.client();
    const isWanted = !document.isClosed && (isEnabled(document) || this.lent.includes(document));
    if (isWanted === this.has(document) || !client.isRunning()) {
      return;
    }
    const convert = client.code2ProtocolConverter;
    if (isWanted) {
      this.shared.add(document);
      await client.sendNotification(DidOpenTextDocumentNotification.type, convert.asOpenTextDocumentParams(document));
    } else {
      this.shared.delete(document);
      await client.sendNotification(DidCloseTextDocumentNotification.type, convert.asCloseTextDocumentParams(document));
    }
  }
}
