"""Prime numbers. The last function is left for kogd to write."""


def primes_below(limit: int) -> list[int]:
    """Return the primes below the limit, in order."""
    return [number for number in range(limit) if is_prime(number)]


def is_prime(number: int) -> bool:
    """Return whether the number is prime."""
