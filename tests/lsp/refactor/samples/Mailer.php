<?php

namespace App\Mail;

use Psr\Log\LoggerInterface;

class Mailer extends Service
{
    use Retries;

    const LIMIT = 50;
    private array $queue = [];

    /** Queues a message. */
    #[Traced]
    public function queue(string $address, string $text): void
    {
        validate($address);
        $this->queue[] = [$address, $text];
    }

    public function flush(LoggerInterface $log): int
    {
        $sent = array_splice($this->queue, 0, self::LIMIT);
        deliver($sent);
        return count($sent);
    }
}
