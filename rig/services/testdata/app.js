// An Express service that knows nothing of weir.
const express = require('express')
const app = express()
const orders = new Map()

app.use(express.json())

app.post('/orders', (req, res) => {
  if (typeof req.body.cents !== 'number') return res.status(400).json({ error: 'cents must be a number' })
  if (orders.has(req.body.order_id)) return res.status(409).json({ error: 'Order already exists' })
  orders.set(req.body.order_id, req.body)
  res.status(201).json(req.body)
})

app.get('/orders', (req, res) => {
  res.json([...orders.values()])
})

const server = app.listen(process.env.PORT, '127.0.0.1', () => {
  console.log(`running on http://127.0.0.1:${server.address().port}`)
})
