// Reads local folders of skills into the form in which they are uploaded to a server.

import { isUtf8 } from 'node:buffer';
import { readFileSync, readdirSync, realpathSync, statSync } from 'node:fs';
import { homedir } from 'node:os';
import { basename, join, resolve, sep } from 'node:path';
import { isPlainObject } from '../client/arguments.js';
import { DefinitionError, HoldfastError, messageOf } from '../client/errors.js';
import { MAX_JSON_BYTES } from '../client/limits.js';
import { mapAgents } from './compile.js';

/** The server searches none of these for skills, and they are no part of one. */
const SKIPPED_FOLDERS = new Set(['.git', '.hg', '.svn', '.venv', 'node_modules', '__pycache__', '__MACOSX']);
/** How far below its source the server looks for a skill. */
const MAX_SKILL_DEPTH = 6;

interface UploadedSkill {
  name: string;
  files: Record<string, string | { base64: string }>;
}

/** Returns the definition with uploaded skills in the place of each local folder. */
export function withUploadedSkills(definition: Record<string, unknown>): Record<string, unknown> {
  const reader = new SkillReader();
  return mapAgents(definition, (keys) => {
    if (!Array.isArray(keys.skills)) return keys;
    const others: unknown[] = [];
    // Of two skills with one name, the server would use that of the later source.
    const uploads = new Map<string, UploadedSkill>();
    for (const entry of keys.skills) {
      const folder = localFolder(entry);
      if (folder === undefined) others.push(entry);
      else for (const skill of reader.readSource(folder)) uploads.set(skill.name, skill);
    }
    return { ...keys, skills: [...uploads.values(), ...others] };
  });
}

function localFolder(entry: unknown): string | undefined {
  const folder = isPlainObject(entry) ? entry.dir : entry;
  if (typeof folder !== 'string') return undefined;
  if (isPlainObject(entry) && entry.writable) {
    throw new DefinitionError(`the skills in ${folder} cannot be writable, since the server gets only a copy of them`);
  }
  return folder.startsWith('~/') ? join(homedir(), folder.slice(2)) : resolve(folder);
}

class SkillReader {
  #bytes = 0;

  readSource(source: string): UploadedSkill[] {
    try {
      const folders = findSkills(source);
      if (folders.length === 0) throw new DefinitionError(`there is no SKILL.md in ${source} or below it`);
      return folders.map((folder) => {
        const real = realpathSync(folder);
        const files = this.#readFiles(real, '', [real, realpathSync(source)], []);
        return { name: basename(folder), files: Object.fromEntries(files) };
      });
    } catch (cause) {
      if (cause instanceof HoldfastError) throw cause;
      throw new DefinitionError(`cannot read the skills in ${source}: ${messageOf(cause)}`, { cause });
    }
  }

  /** A collection may come from a stranger, so a link is followed only while it stays below one of `roots`. */
  *#readFiles(
    folder: string,
    prefix: string,
    roots: readonly string[],
    ancestors: readonly string[],
  ): Generator<[string, UploadedSkill['files'][string]]> {
    for (const name of namesIn(folder)) {
      const path = join(folder, name);
      const real = realpathSync(path);
      if (!roots.some((root) => real.startsWith(root + sep)) || ancestors.includes(real)) {
        throw new DefinitionError(
          `${path} is a link that leads out of its skills or in a circle, so it is not uploaded`,
        );
      }
      const stats = statSync(real);
      if (stats.isDirectory()) {
        yield* this.#readFiles(real, `${prefix}${name}/`, roots, [...ancestors, real]);
      } else if (stats.isFile()) {
        this.#bytes += stats.size;
        if (this.#bytes > MAX_JSON_BYTES) throw new DefinitionError(`with ${path}, the skills are over 32 MiB`);
        const bytes = readFileSync(real);
        yield [prefix + name, isUtf8(bytes) ? bytes.toString() : { base64: bytes.toString('base64') }];
      }
    }
  }
}

/** Returns the folders that have a `SKILL.md`. Of two with one name, it keeps the one that is nearest the top. */
function findSkills(source: string): string[] {
  const skills = new Map<string, string>();
  const realSource = realpathSync(source);
  const seen = new Set<string>();
  // A link to a folder that holds the source would bring in all the skills around it.
  const isToBeSearched = (path: string) => {
    if (!statSync(path, { throwIfNoEntry: false })?.isDirectory()) return false;
    const real = join(realpathSync(path), sep);
    if (seen.has(real) || join(realSource, sep).startsWith(real)) return false;
    seen.add(real);
    return true;
  };
  let level = [source];
  for (let depth = 0; depth <= MAX_SKILL_DEPTH; depth++) {
    const below: string[] = [];
    for (const folder of level) {
      const names = namesIn(folder);
      if (!names.some((name) => name.toLowerCase() === 'skill.md')) {
        below.push(...names.map((name) => join(folder, name)).filter(isToBeSearched));
      } else if (!skills.has(basename(folder))) {
        skills.set(basename(folder), folder);
      }
    }
    level = below;
  }
  return [...skills.values()];
}

/** The names are sorted, so that the same folder gives the same definition, and so no new version. */
function namesIn(folder: string): string[] {
  return readdirSync(folder)
    .filter((name) => !SKIPPED_FOLDERS.has(name))
    .sort();
}
