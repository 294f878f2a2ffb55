using System;
using System.Collections.Generic;

namespace Shop
{
    public class Basket : Audited
    {
        public enum State
        {
            Open,
            Paid
        }

        private readonly List<long> _prices = new();
        public long Total { get; private set; }
        public event Action Changed;

        /// <summary>Adds a price in cents.</summary>
        [Traced]
        public void Add(long cents)
        {
            Require(cents > 0);
            _prices.Add(cents);
            Total += cents;
            Audit(cents);
        }

        public void Add(string price)
        {
            int point = price.IndexOf('.');
            Add(point < 0 ? long.Parse(price) * 100 : long.Parse(price.Replace(".", "")));
        }
    }
}
