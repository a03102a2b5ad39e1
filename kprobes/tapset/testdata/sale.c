int discount(int price) { return price - price / 10; }
