// Gathers the licences for the package. It goes by the lock file, since some libraries have others built in.

import { copyFileSync, readdirSync, readFileSync, writeFileSync } from "node:fs";

function notice([folder, { version }]) {
  const name = folder.split("node_modules/").at(-1);
  const files = readdirSync(folder).filter((file) => /^(licen[cs]e|thirdpartynotices)/i.test(file));
  if (files.length === 0) {
    throw new Error(`${name} comes with no licence file; do not bundle it`);
  }
  return [`===== ${name} ${version}`, ...files.map((file) => readFileSync(`${folder}/${file}`, "utf8"))].join("\n\n");
}

const { packages } = JSON.parse(readFileSync("package-lock.json", "utf8"));
const bundled = Object.entries(packages).filter(([folder, { dev }]) => folder && !dev);
writeFileSync("dist/ThirdPartyNotices.txt", bundled.map(notice).join("\n\n"));
copyFileSync("../../LICENSE", "dist/LICENSE.txt");
