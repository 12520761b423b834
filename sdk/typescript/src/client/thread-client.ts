// The client's methods for threads, with their files and their history.

import { checkValue, hasMethods, type Kind } from './arguments.js';
import { invalidRequest } from './errors.js';
import { ExecutionClient } from './execution-client.js';
import { api, filePath } from './paths.js';
import { readBytes, readJson } from './transport.js';
import type { Abortable, Answer, Body, FileInfo, Options, Page, Thread } from './types.js';

export type Upload = string | Uint8Array | Blob;

/** `fetch` would send anything else as the text `[object Object]`. */
const UPLOAD: Kind = {
  expected: 'a string, a Uint8Array or a Blob',
  accepts: (value) =>
    typeof value === 'string' ||
    ArrayBuffer.isView(value) ||
    value instanceof ArrayBuffer ||
    hasMethods(value, 'stream'),
};

export abstract class ThreadClient extends ExecutionClient {
  /** Makes a thread ahead of its first execution. */
  async createThread(thread: Body<'create_thread'> = {}, options?: Abortable): Promise<Thread> {
    return this.transport.json({ method: 'POST', path: api`/threads`, json: thread, options });
  }

  async listThreads(options?: Options<'list_threads'>): Promise<Answer<'list_threads'>> {
    return this.transport.json({ method: 'GET', path: api`/threads`, options });
  }

  async getThread(id: string, options?: Abortable): Promise<Thread> {
    return this.transport.json({ method: 'GET', path: api`/threads/${id}`, options });
  }

  /** Merges `metadata` by key. Null removes a key. */
  async patchThread(id: string, patch: Body<'patch_thread'>, options?: Abortable): Promise<Thread> {
    return this.transport.json({ method: 'PATCH', path: api`/threads/${id}`, json: patch, options });
  }

  /** Stops the thread's work, and removes its data, files and schedules. */
  async deleteThread(id: string, options?: Abortable): Promise<void> {
    return this.transport.noContent({ method: 'DELETE', path: api`/threads/${id}`, options });
  }

  /** Lists the conversation, oldest first. */
  async listMessages(thread: string, options?: Options<'list_messages'>): Promise<Answer<'list_messages'>> {
    return this.transport.json({ method: 'GET', path: api`/threads/${thread}/messages`, options });
  }

  /** Lists the background processes, oldest first. */
  async listProcesses(thread: string, options?: Options<'list_processes'>): Promise<Answer<'list_processes'>> {
    return this.transport.json({ method: 'GET', path: api`/threads/${thread}/processes`, options });
  }

  /** Lists the standing approvals, each of which an `approve_always` decision made. */
  async listApprovals(thread: string, options?: Options<'list_approvals'>): Promise<Answer<'list_approvals'>> {
    return this.transport.json({ method: 'GET', path: api`/threads/${thread}/approvals`, options });
  }

  /** Ends a standing approval, so that the calls which it covered ask again. */
  async deleteApproval(thread: string, id: string, options?: Abortable): Promise<void> {
    return this.transport.noContent({ method: 'DELETE', path: api`/threads/${thread}/approvals/${id}`, options });
  }

  /** Downloads a file. A relative path starts at `/workspace`, here and in the other methods for files. */
  async getFile(thread: string, path: string, options?: Omit<Options<'get_file'>, 'limit' | 'cursor'>) {
    return this.transport.send({ method: 'GET', path: filePath(thread, path), options }, async (response) => {
      if (!isListing(response)) return readBytes(response);
      await response.body?.cancel();
      throw invalidRequest(`${path} is a folder; use listFiles`);
    });
  }

  /** Lists a folder's entries. */
  async listFiles(thread: string, path = '/workspace', options?: Options<'get_file'>): Promise<Page<FileInfo>> {
    return this.transport.send({ method: 'GET', path: filePath(thread, path), options }, async (response) => {
      if (isListing(response)) return readJson<Page<FileInfo>>(response);
      await response.body?.cancel();
      throw invalidRequest(`${path} is a file, and has no entries`);
    });
  }

  async putFile(thread: string, path: string, content: Upload, options?: Abortable): Promise<void> {
    checkValue('the content', content, UPLOAD);
    return this.transport.noContent({ method: 'PUT', path: filePath(thread, path), bytes: content, options });
  }

  async deleteFile(thread: string, path: string, options?: Abortable): Promise<void> {
    return this.transport.noContent({ method: 'DELETE', path: filePath(thread, path), options });
  }

  /** Downloads a folder as a `.tar.gz`. It may be large, so it is a stream. */
  async getArchive(thread: string, options?: Options<'get_archive'>): Promise<ReadableStream<Uint8Array>> {
    const path = api`/threads/${thread}/archive`;
    return this.transport.send({ method: 'GET', path, options }, (response) => response.body!);
  }

  /** Unpacks a `.tar.gz`, a `.tar` or a `.zip` in a folder. It writes all of it or nothing. */
  async putArchive(thread: string, archive: Upload, options?: Options<'put_archive'>): Promise<Answer<'put_archive'>> {
    checkValue('the archive', archive, UPLOAD);
    return this.transport.json({ method: 'PUT', path: api`/threads/${thread}/archive`, bytes: archive, options });
  }

  /** Gives the changes to the workspace, for `git apply`. */
  async getPatch(thread: string, options?: Options<'get_patch'>): Promise<Uint8Array> {
    return this.transport.send({ method: 'GET', path: api`/threads/${thread}/patch`, options }, readBytes);
  }

  /** Lists the checkpoints, oldest first. */
  async listCheckpoints(thread: string, options?: Options<'list_checkpoints'>): Promise<Answer<'list_checkpoints'>> {
    return this.transport.json({ method: 'GET', path: api`/threads/${thread}/checkpoints`, options });
  }

  /** Lists the paths that differ between two checkpoints. */
  async diffCheckpoints(thread: string, options?: Options<'diff_checkpoints'>): Promise<Answer<'diff_checkpoints'>> {
    return this.transport.json({ method: 'GET', path: api`/threads/${thread}/diff`, options });
  }

  /** Makes a new thread from a checkpoint, which is the latest by default. */
  async forkThread(id: string, fork: Body<'fork_thread'> = {}, options?: Abortable): Promise<Answer<'fork_thread'>> {
    return this.transport.json({ method: 'POST', path: api`/threads/${id}/fork`, json: fork, options });
  }

  /** Takes the thread's messages and files back to a checkpoint. */
  async rewindThread(id: string, to: Body<'rewind_thread'>, options?: Abortable): Promise<Answer<'rewind_thread'>> {
    return this.transport.json({ method: 'POST', path: api`/threads/${id}/rewind`, json: to, options });
  }

  /** Takes back one step's changes to files, and keeps the later ones. A clash with those has the code `conflict`. */
  async revertStep(thread: string, step: Body<'revert_step'>, options?: Abortable): Promise<Answer<'revert_step'>> {
    return this.transport.json({ method: 'POST', path: api`/threads/${thread}/revert`, json: step, options });
  }

  /** Gives the thread as a test for `holdfast test`, without its secrets. */
  async getRecording(thread: string, options?: Abortable): Promise<Answer<'get_recording'>> {
    return this.transport.json({ method: 'GET', path: api`/threads/${thread}/recording`, options });
  }
}

/** A file is always sent as `application/octet-stream`, whatever it holds. */
function isListing(response: Response): boolean {
  return response.headers.get('Content-Type')?.startsWith('application/json') ?? false;
}
