package clock

import java.time.Duration

class Timer(private val name: String) : Named() {
    private val laps = mutableListOf<Duration>()
    var total = Duration.ZERO

    init {
        register(name)
    }

    /** Records a lap. */
    @Synchronized
    fun lap(time: Duration) {
        require(!time.isNegative)
        laps.add(time)
        total += time
    }

    fun lap(seconds: Long) {
        val time = Duration.ofSeconds(seconds)
        lap(time)
    }
}
