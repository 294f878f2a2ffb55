// Finds the `kogd` program.

import { accessSync, constants, realpathSync, statSync } from "node:fs";
import { homedir } from "node:os";
import * as path from "node:path";

export type Search = { program: string } | { problem: string };

const PROGRAM_NAME = process.platform === "win32" ? "kogd.exe" : "kogd";

export function findKogd(setting: string, workspaceFolders: readonly string[]): Search {
  if (setting) {
    const program = setting.replace(/^~(?=[\\/])/, homedir);
    return path.isAbsolute(program) && isProgram(program)
      ? { program }
      : { problem: `kogd.path is ${setting}, which is not the absolute path of a program; correct it or clear it` };
  }
  // A repository can bring a program of that name. The home folder, though, is the user's own even when it is open.
  const foreign = workspaceFolders.filter((folder) => !contains(folder, homedir()));
  const found = searchedFolders()
    .map((folder) => path.join(folder, PROGRAM_NAME))
    .filter(isProgram);
  const program = found.find((candidate) => !foreign.some((folder) => contains(folder, candidate)));
  if (program) {
    return { program };
  }
  return {
    problem: found[0]
      ? `the only kogd, ${found[0]}, is inside the workspace; install it with pipx or uv, or name that one in kogd.path`
      : "the kogd program is not installed; install it with pipx or uv, or name it in kogd.path",
  };
}

/** An editor started from a desktop often lacks the shell's PATH, so the installers' own folders follow it. */
function searchedFolders(): string[] {
  const { PATH, PIPX_BIN_DIR, UV_TOOL_BIN_DIR, XDG_BIN_HOME, XDG_DATA_HOME } = process.env;
  return [
    ...(PATH ?? "").split(path.delimiter),
    PIPX_BIN_DIR,
    UV_TOOL_BIN_DIR,
    XDG_BIN_HOME,
    XDG_DATA_HOME && path.join(XDG_DATA_HOME, "..", "bin"),
    path.join(homedir(), ".local", "bin"),
    "/usr/local/bin", // `pipx install --global`
  ].filter((folder): folder is string => folder !== undefined && path.isAbsolute(folder));
}

function isProgram(file: string): boolean {
  try {
    accessSync(file, constants.X_OK);
    return statSync(file).isFile();
  } catch {
    return false;
  }
}

/** Whether the file, or any folder on the way to it, really lies in `folder`. Links lead both in and out. */
function contains(folder: string, file: string): boolean {
  const relative = path.relative(real(folder), real(file));
  const isInside = relative.split(path.sep)[0] !== ".." && !path.isAbsolute(relative);
  return isInside || (path.dirname(file) !== file && contains(folder, path.dirname(file)));
}

function real(file: string): string {
  try {
    return realpathSync.native(file);
  } catch {
    return file; // a workspace may list a folder that is gone
  }
}
