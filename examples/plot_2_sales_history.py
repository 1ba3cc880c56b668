"""
From a sales history to an ordering table
=========================================

A shop orders each day, deliveries take two days, and a customer who finds the shelf empty is lost. This
turns its daily sales into a table to order from, and measures the saving over the best base-stock rule.

The sales here are simulated. With your own, use ``pd.read_csv("sales.csv")["units"]``, and bear in mind
that the model treats the days as independent draws of demand: sales on sold-out days understate it.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import skalp

sales = pd.Series(np.random.default_rng(0).negative_binomial(5, 0.5, size=365), name="units")
shop = skalp.LostSalesInventory(
    lead_time=2, demand=sales, holding_cost=1, penalty=4, discount=0.98, max_order=20, max_stock=30
)
est = skalp.ConstraintViolationALP(random_state=0).fit(shop)
bounds = est.score()
print(bounds)

# %%
# The ordering table
# ------------------

states = pd.MultiIndex.from_product([range(0, 21, 2), range(0, 11, 2)], names=shop.state_space.names)
orders = pd.Series(est.policy(states.to_frame())[:, 0].astype(int), states)
print(orders.unstack())

# %%
# The best base-stock rule
# ------------------------
# The usual rule orders enough to bring the stock and the deliveries due up to a fixed level.


def create_base_stock_policy(level):
    return lambda s: np.clip(level - s.sum(axis=1), 0, shop.max_order)


costs = pd.Series(
    {level: est.evaluate(create_base_stock_policy(level)).policy_cost for level in range(13, 21)}
)
# Independent random numbers, because the selected level's first estimate is biased low.
base_stock_bounds = est.evaluate(create_base_stock_policy(costs.idxmin()), random_state=1)
saving = 100 * (1 - bounds.policy_cost / base_stock_bounds.policy_cost)
standard_error = (
    100 * np.hypot(bounds.policy_cost_se, base_stock_bounds.policy_cost_se) / base_stock_bounds.policy_cost
)
print(
    f"The best level is {costs.idxmin()}. The table saves {saving:.1f}% ± {standard_error:.1f}% of its cost."
)

_, ax = plt.subplots(layout="constrained")
ax.plot(costs, marker="o", label="base-stock rule")
ax.axhspan(*bounds, color="C2", label="the table, and the optimum")
ax.set(xlabel="base-stock level", ylabel="discounted cost")
ax.legend()
plt.show()
