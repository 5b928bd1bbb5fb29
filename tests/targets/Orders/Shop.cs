using Microsoft.Data.StandIn;
using System.Runtime.CompilerServices;
using System.Text.RegularExpressions;

namespace Orders;

record Customer(string Name, string Email);

/// Each endpoint has a slow way, and beside it the fix.
class Shop
{
    const string EmailPattern = @"^[\w.]+@\w+(\.\w+)+$";
    static readonly Regex email = new(EmailPattern);
    readonly Customer[] customers = Enumerable.Range(0, 1500).Select(id => new Customer($"Customer {id}", $"c.{id}@example.com")).ToArray();
    readonly object stockLock = new();
    readonly bool isFixed;
    int stock = 1_000_000;

    public Shop(bool isFixed) => this.isFixed = isFixed;

    public async Task<int> GetOrder(int id)
    {
        await Database.SqlClient($"SELECT * FROM Orders WHERE Id = {id}", milliseconds: 3);
        if (isFixed)
        {
            await Database.SqlClient($"SELECT * FROM Lines JOIN Products ON ProductId = Id WHERE OrderId = {id}", milliseconds: 3);
            return id;
        }
        for (int line = 0; line < 25; line++)
        {
            await Database.SqlClient($"SELECT * FROM Products WHERE Id = {id + line}", milliseconds: 3);
        }
        return id;
    }

    public int FindCustomers() => customers.Count(HasValidEmail);

    [MethodImpl(MethodImplOptions.NoInlining)]
    bool HasValidEmail(Customer customer)
    {
        var pattern = isFixed ? email : new Regex(EmailPattern);
        return pattern.IsMatch(customer.Email);
    }

    public async Task<decimal> GetPrice(int id) => id * (isFixed ? await FetchRate() : ExchangeRate());

    [MethodImpl(MethodImplOptions.NoInlining)]
    static decimal ExchangeRate()
    {
        var rate = FetchRate();
        return rate.Result;
    }

    static async Task<decimal> FetchRate()
    {
        await Task.Delay(20);
        return 1.1m;
    }

    public int Checkout()
    {
        if (isFixed) ChargeCard();
        lock (stockLock)
        {
            if (!isFixed) ChargeCard();
            return --stock;
        }
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static void ChargeCard() => Thread.Sleep(20);
}
