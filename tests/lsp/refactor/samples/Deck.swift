import Foundation

struct Deck: Sequence {
    enum Suit {
        case hearts
        case spades
    }

    private var cards: [Card] = []
    var count: Int { cards.count }

    /// Takes cards from the top.
    @discardableResult
    mutating func deal(_ number: Int) -> [Card] {
        precondition(number <= count)
        let hand = Array(cards.suffix(number))
        cards.removeLast(number)
        return hand
    }

    mutating func deal(to player: Player) {
        let hand = deal(5)
        player.take(hand)
    }
}
