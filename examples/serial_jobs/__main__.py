"""`python -m examples.serial_jobs`: each account's payments run in order, with no lock in the handler."""

import time
from collections import Counter
from dataclasses import dataclass

import click

from examples.local_server import address_option, example_space
from space_client import entry


@entry(name="DemoPayment", group="account")
@dataclass
class Payment:
    account: str
    amount: int


@click.command()
@address_option
def main(address: str | None) -> None:
    """Submits payments to three accounts, and prints the balance that each one leaves."""
    balances = Counter[str]()

    def pay(payment: Payment) -> int:
        balance = balances[payment.account]
        time.sleep(0.02)  # Two payments to one account would now overwrite each other, if they could overlap.
        balances[payment.account] = balance + payment.amount
        return balances[payment.account]

    payments = [Payment(account, amount) for amount in (100, -30, 5) for account in ("rent", "food", "travel")]
    with example_space(address) as space, space.pool(Payment, pay, workers=8):
        futures = [space.submit(payment, returns=int) for payment in payments]
        for payment, future in zip(payments, futures):
            click.echo(f"{payment.account} {payment.amount:+} leaves {future.result(timeout=60)}")


if __name__ == "__main__":
    main()
