package store

import scala.collection.mutable

class Stock(name: String) extends Audited {
  private val counts = mutable.Map.empty[String, Int]
  var total = 0
  register(name)

  /** Adds some of an item. */
  @inline
  def add(item: String, count: Int): Unit = {
    require(count > 0)
    counts.update(item, counts.getOrElse(item, 0) + count)
    total += count
  }

  def add(item: String): Unit = {
    val count = packSize(item)
    add(item, count)
  }
}
