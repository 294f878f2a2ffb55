import static java.util.Objects.requireNonNull;

import java.util.ArrayList;
import java.util.List;

public class Ledger extends Audited {
    enum Side {
        DEBIT,
        CREDIT
    }

    private final List<Long> amounts = new ArrayList<>();
    private long balance;

    /** Books an amount in cents. */
    public void book(Side side, long cents) {
        requireNonNull(side);
        long signed = side == Side.DEBIT ? -cents : cents;
        amounts.add(signed);
        balance += signed;
        audit(signed);
    }

    public void book(Side side, String amount) {
        int point = amount.indexOf('.');
        book(side, point < 0 ? Long.parseLong(amount) * 100 : Long.parseLong(amount.replace(".", "")));
    }
}
