import { report, sleep } from "./support";

export interface Job {
  name: string;
  tries?: number;
  run(): Promise<void>;
}

export class Queue {
  private jobs: Job[] = [];

  get size(): number {
    return this.jobs.length;
  }

  set size(limit: number) {
    const dropped = this.jobs.splice(limit);
    report(dropped);
  }
}

export async function retry(job: Job, pause: number): Promise<void> {
  const tries = job.tries ?? 3;
  for (let done = 1; ; done++) {
    try {
      return await job.run();
    } catch (error) {
      if (done === tries) throw error;
      await sleep(pause * done);
    }
  }
}
